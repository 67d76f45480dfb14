package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/kernel"
	"github.com/jail/jail/cmd/internal/manual"
	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/scan"
	"github.com/jail/jail/cmd/internal/selftest"
	"github.com/jail/jail/cmd/internal/session"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/egress"
	"github.com/jail/jail/nsjail/engine/gvisor"
	"github.com/jail/jail/nsjail/engine/microvm"
	"github.com/jail/jail/nsjail/engine/wasm"
	"github.com/jail/jail/nsjail/kernels"
	"github.com/jail/jail/rootfs/image"
	"github.com/jail/jail/seccomp/profile"
)

// jobs are run as `jailctl internal VERSION JOB [ARG...]`, by the library and
// by the build. They are not for users, and may change in any release.
var jobs = map[string]func(args []string) error{
	"gateway":        egress.Job,
	pool.FilesJob:    pool.ServeFiles,
	"gvisor":         gvisor.Monitor,
	gvisor.AgentJob:  gvisor.Agent,
	"microvm":        microvm.Monitor,
	"microvm-survey": microvm.Survey,
	microvm.InitJob:  microvm.Init,
	"wasm":           wasm.Run,
	"image-keep":     keepBuild,
	"libraries":      listLibraries,
	"manual":         installManual,
	"probe":          selftest.Probe,
	"seccomp":        compileProfile,
	"session":        func([]string) error { return session.Serve() },
	"session-cp":     copyInSession,
	"scan":           func([]string) error { return scan.ServeRun(os.Stdin, os.Stdout) },
	scan.ParserJob:   func([]string) error { return scan.ServeParser(os.Stdin, os.Stdout) },

	kernels.UnpackJob: kernel.UnpackJob,
}

// compileProfile turns a profile on stdin into a filter on stdout.
func compileProfile([]string) error {
	text, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	program, err := profile.Compile(text)
	if err == nil {
		_, err = os.Stdout.Write(program)
	}
	return err
}

// listLibraries prints the files that this program needs in order to start in an image,
// the dynamic loader first. A static program has none.
func listLibraries([]string) error {
	vector, err := unix.Auxv()
	if err != nil {
		return err
	}
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	const atBase = 7 // the key of the dynamic loader's address; see getauxval(3)
	var loaderAt string
	for _, pair := range vector {
		if pair[0] == atBase {
			loaderAt = fmt.Sprintf("%08x-", pair[1])
		}
	}
	var loader, libraries []string
	for line := range strings.Lines(string(maps)) {
		fields, name, isFile := strings.Cut(strings.TrimSuffix(line, "\n"), " /")
		name = "/" + name
		switch {
		case !isFile, name == self:
		case strings.HasPrefix(fields, loaderAt):
			loader = []string{name}
		case strings.Contains(fields, " r-xp "):
			libraries = append(libraries, name)
		}
	}
	return report.JSON(os.Stdout, append(loader, slices.DeleteFunc(libraries, func(name string) bool { return slices.Contains(loader, name) })...))
}

// keepBuild takes an image's Info on stdin. Its arguments are the base tree,
// the changes, and the paths to leave out.
func keepBuild(args []string) error {
	var info image.Info
	if err := json.NewDecoder(os.Stdin).Decode(&info); err != nil || len(args) < 2 {
		return errors.New("image-keep is only for the library")
	}
	job := newImageJob()
	job.Progress = func(string) {} // the caller reads stderr as the error
	keep := imageAction(job, func(nsjail.Policy) error { return job.Keep(info, args[0], args[1], args[2:]) })
	return keep(nsjail.Policy{})
}

// installManual writes both programs' man pages and completions under the folder that args names.
func installManual(args []string) error {
	if len(args) != 1 {
		return errors.New("manual takes one folder, such as /usr/share")
	}
	var described []manual.Command
	for _, c := range commands {
		set, _ := c.newSet(c.name)
		entry := manual.Command{Name: c.name, Summary: c.summary, Help: c.help(set)}
		entry.AddFlags(set.FlagSet, c.takesPolicy)
		for _, verb := range c.verbs {
			set, _ = verb.newSet(c.name)
			entry.Verbs = append(entry.Verbs, verb.name)
			entry.AddFlags(set.FlagSet, verb.takesPolicy)
		}
		described = append(described, entry)
	}
	return manual.Install(args[0], described)
}
