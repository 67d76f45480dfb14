package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jail/jail/integration/internal/stage"
)

func init() {
	register("find", "find over /usr, start-up aside", find)
	register("build", "a C build of 20 files, start-up aside", build)
}

func find(b *bench) error {
	// Pruning what only root may read gives both sides the same tree, and no error.
	// It gets no share, since --rw keeps a filter even --without seccomp.
	return overhead(b, nil, "find /usr -type d ! -perm -005 -prune -o -size +0 -print",
		"--without seccomp", "--without landlock", "--without seccomp --without landlock")
}

func build(b *bench) error {
	if stage.LookPath("cc") == "" {
		note("cc is not installed")
		return nil
	}
	for i := range 20 {
		source := fmt.Sprintf("#include <stdio.h>\n#include <stdlib.h>\nint f%d(void) { return puts(getenv(\"HOME\")); }\n", i)
		if err := b.write(fmt.Sprintf("f%d.c", i), source); err != nil {
			return err
		}
	}
	// Both sides write to the same folder, so that the file system is not what is compared.
	return overhead(b, []string{"--rw", "."}, `export TMPDIR="$PWD"; cc -fPIC -c f*.c && cc -shared -o lib.so f*.o && rm lib.so f*.o`)
}

// overhead compares a shell job inside and outside, each less the time of an empty job there.
// It also runs the job with each set of waivers, which shows the layers' shares.
func overhead(b *bench, shares []string, job string, waivers ...string) error {
	jailed := func(name, flags, job string) contender {
		return b.contender(name, slices.Concat([]string{b.jail}, shares, strings.Fields(flags), []string{"/bin/sh", "-c", job})...)
	}
	contenders := []contender{
		b.contender("bare", "/bin/sh", "-c", job), jailed("jail", "", job),
		b.contender("bare, empty job", "/bin/sh", "-c", ":"), jailed("jail, empty job", "", ":"),
	}
	for _, flags := range waivers {
		contenders = append(contenders, jailed(flags, flags, job))
	}
	median, err := race(41, contenders...)
	if err != nil {
		return err
	}
	againstBare := func(name string) float64 {
		return ratio(median[name]-median["jail, empty job"], median["bare"]-median["bare, empty job"])
	}
	atMost("jail / bare", againstBare("jail"), 1.05, "x")
	for _, flags := range waivers {
		note("%.2f x %s", againstBare(flags), flags)
	}
	return nil
}
