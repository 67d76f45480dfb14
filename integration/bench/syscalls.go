package main

import (
	"fmt"

	"github.com/jail/jail/integration/internal/stage"
)

func init() {
	register("find", "find over /usr, start-up aside", find)
	register("build", "a C build of 20 files, start-up aside", build)
}

func find(b *bench) error {
	// Pruning what only root may read gives both sides the same tree, and no error.
	return overhead(b, 15, "find /usr -type d ! -perm -005 -prune -o -size +0 -print")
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
	return overhead(b, 15, `export TMPDIR="$PWD"; cc -fPIC -c f*.c && cc -shared -o lib.so f*.o && rm lib.so f*.o`)
}

// overhead compares a shell job inside and outside, each less the time of an empty job there.
func overhead(b *bench, rounds int, job string) error {
	median, err := race(rounds,
		b.contender("bare", "/bin/sh", "-c", job),
		b.contender("jail", b.jail, "--rw", ".", "/bin/sh", "-c", job),
		b.contender("bare, empty job", "/bin/sh", "-c", ":"),
		b.contender("jail, empty job", b.jail, "--rw", ".", "/bin/sh", "-c", ":"))
	if err != nil {
		return err
	}
	atMost("jail / bare", ratio(median["jail"]-median["jail, empty job"], median["bare"]-median["bare, empty job"]), 1.05, "x")
	return nil
}
