package backend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// gVisor runs the program under runsc. That mounts and makes namespaces, so it
// can live under neither Landlock nor the program's filter: the filter is loaded
// in gVisor's kernel instead.
type gVisor struct{ engine }

// gVisor's kernel counts the program's tasks against --pids. The host's limit
// is a backstop, and leaves room for the threads that serve each of them.
const (
	gVisorOwnTasks     = 512
	gVisorTasksPerTask = 16
)

func (g gVisor) Features() option.Features {
	return g.engine.Features() | option.Syscalls | option.Layering
}

func (g gVisor) Amend(b *plan.Builder, editor *mounts.Editor) error {
	if err := g.amend(b, editor, gVisorOwnTasks+gVisorTasksPerTask*b.Limits.Pids); err != nil {
		return err
	}
	if g.RequireLandlock {
		return errors.New("--isolation gvisor cannot honour --require landlock, since gVisor's kernel has none; drop one")
	}
	runsc, err := findRunsc()
	if err != nil {
		return err
	}
	if folder := editor.CouldPlant(runsc); folder != "" {
		b.Warn(runsc + " is in " + folder + ", where an earlier program could have put it; install runsc outside every folder that programs write")
	}
	runsc = hostfs.ResolveExisting(runsc)
	editor.Protect(runsc)
	b.Engine.Job.CloseFiles = g.Keep
	if b.Engine.Job.Mounts, err = g.changingPlaces(editor.Entries()); err != nil {
		return err
	}
	if editor.WritesRoot() {
		b.Engine.Job.Mounts = append(b.Engine.Job.Mounts, "/")
	}
	if err := editor.AddProgram(runsc, wire.EngineRunsc); err != nil {
		return err
	}
	if err := addSidecars(editor, path.Join(path.Dir(runsc), sidecarDir)); err != nil {
		return fmt.Errorf("--isolation gvisor: %w; runsc executes what is in %s, so this user must be able to read it", err, sidecarDir)
	}
	if err := g.refuseDynamicPrograms(editor); err != nil {
		return err
	} else if err := g.shareRoot(b, editor); err != nil {
		return err
	}
	editor.AllowNesting()
	b.NoLandlock = true
	b.Note("gVisor (" + runsc + ") runs the program over these mounts, with a /proc, /dev, /sys and loopback of its own, and enforces the filter and the pids limit")
	b.Note("gVisor has no Landlock, and does not list the calls that the filter refuses")
	return nil
}

// refuseDynamicPrograms cannot lend runsc the host's loader instead, since runsc executes itself again.
func (g gVisor) refuseDynamicPrograms(editor *mounts.Editor) error {
	for _, entry := range editor.Entries() {
		if entry.Path == wire.EngineRunsc || path.Dir(entry.Path) == path.Join(wire.EngineDir, sidecarDir) && !entry.Source.IsDir() {
			if err := g.refuseDynamic(editor, entry.Source.Path, "put a static runsc first on PATH, such as Debian's or gvisor.dev's"); err != nil {
				return err
			}
		}
	}
	return g.refuseDynamicEngine(editor)
}

// findProgram returns a program's path, which is not resolved, or "". Relative entries of PATH would
// let the working folder choose the engine.
func findProgram(name string) string {
	for _, folder := range filepath.SplitList(os.Getenv("PATH") + ":" + plan.StandardPath) {
		if !path.IsAbs(folder) {
			continue
		}
		if source, err := rootfs.Resolve(path.Join(folder, name)); err == nil && source.Mode&unix.S_IFMT == unix.S_IFREG && source.Mode&0o111 != 0 {
			return path.Join(folder, name)
		}
	}
	return ""
}

func findRunsc() (string, error) {
	if runsc := findProgram("runsc"); runsc != "" {
		return runsc, nil
	}
	return "", errors.New("--isolation gvisor needs runsc, and there is none on PATH; " +
		"run: sudo apt-get install runsc, or see https://gvisor.dev/docs/user_guide/install/")
}

// sidecarDir lies beside runsc in its releases since July 2026. It holds
// programs that runsc executes, gVisor's kernel among them.
const sidecarDir = "gvisor-bin"

// addSidecars shows the programs in dir where runsc looks for them. They are
// shown one by one, since a symlink among them would lead nowhere in the sandbox.
func addSidecars(editor *mounts.Editor, dir string) error {
	editor.ProtectName(dir)
	sidecars, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, sidecar := range sidecars {
		source, err := rootfs.Resolve(path.Join(dir, sidecar.Name()))
		if err != nil {
			return err
		}
		editor.Protect(source.Path)
		if err := editor.AddProgram(source.Path, path.Join(wire.EngineDir, sidecarDir, sidecar.Name())); err != nil {
			return err
		}
	}
	return nil
}

// changingPlaces lists the outermost places that the program or the host may
// change, of which a guest must cache nothing.
func (e engine) changingPlaces(entries []rootfs.Entry) (places []string, err error) {
	for _, entry := range entries {
		covered := slices.ContainsFunc(places, func(place string) bool { return rootfs.Within(entry.Path, place) })
		if covered || rootfs.Within(entry.Path, wire.EngineDir) || !entry.Writable && entry.Source.Path == "" {
			continue
		}
		if !utf8.ValidString(entry.Path) || rootfs.Within(entry.Path, "/sys") {
			return nil, fmt.Errorf("--isolation %s cannot show a share at %q; give it another place with SRC:DST", e.Level, entry.Path)
		}
		places = slices.DeleteFunc(places, func(place string) bool { return rootfs.Within(place, entry.Path) })
		places = append(places, entry.Path)
	}
	return places, nil
}

func (gVisor) Create(init *Init, p *plan.Plan, handles *sandbox.Handles, recorder *sandbox.Recorder) (sandbox.Sandbox, error) {
	s, err := create(init, p, handles, recorder)
	return gVisorSandbox{&engineSandbox{nativeSandbox: s, adapt: func(spawn *wire.Spawn, job *wire.EngineJob) {
		job.Filter, spawn.Filter, spawn.Guard = spawn.Filter, nil, seccomp.NestedGuard()
		if p.AsksRename { // of runsc's file server, which needs a filter for that prefix to go before
			spawn.Filter, spawn.Guard, spawn.Shielded = spawn.Guard, nil, true
		}
		spawn.Dir, spawn.OpenFiles = "/", unix.RLIM_INFINITY
	}}}, err
}

type gVisorSandbox struct{ *engineSandbox }

// Start names no profile, or the engine's filter would get the shield. That keeps
// calls from the lowest process ids, which runsc's own have in their namespace.
func (s gVisorSandbox) Start(program *plan.Process, streams sandbox.Streams, recorder *sandbox.Recorder) (sandbox.Process, error) {
	own := *program
	own.Profile = ""
	return s.engineSandbox.Start(&own, streams, recorder)
}

// Ready also arranges to end a run that meets the memory limit. A process that is
// killed there is one of gVisor's own: its death frees nothing, and may hang the rest.
func (s gVisorSandbox) Ready(ctx context.Context, attach func(sandbox.Interior) error) ([]string, error) {
	warnings, err := s.nativeSandbox.Ready(ctx, attach)
	end := func(uint64) {
		if !s.outOfMemory.Swap(true) {
			s.whole.Signal(unix.SIGKILL, wire.Everyone)
		}
	}
	if !s.limiter.OnMemoryKill(end) {
		s.Poll(func() time.Duration {
			if s.MemoryKills() > 0 {
				end(0)
			}
			return limits.PollEvery
		})
	}
	return warnings, err
}
