package nsjail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// gVisor's kernel counts the program's tasks against --pids. The host's limit
// is a backstop, and leaves room for the threads that serve each of them.
const (
	gVisorOwnTasks     = 512
	gVisorTasksPerTask = 16
)

// resolveGVisor puts runsc in the room. runsc mounts and makes namespaces, so
// it can live under neither Landlock nor the program's filter: the filter is
// loaded in gVisor's kernel instead.
func (s *spec) resolveGVisor(e *engine) error {
	if slices.Contains(s.policy.Require, Landlock) {
		return errors.New("--isolation gvisor cannot honour --require landlock, since gVisor's kernel has none; drop one")
	}
	runsc, err := findRunsc()
	if err != nil {
		return err
	}
	s.protect(runsc)
	e.job.CloseFiles = s.policy.Keep
	if e.job.Mounts, err = s.changingPlaces(); err != nil {
		return err
	}
	if err := s.lendEngine(runsc, wire.EngineRunsc); err != nil {
		return err
	}
	if err := s.lendSidecars(path.Join(path.Dir(runsc), sidecarDir)); err != nil {
		return fmt.Errorf("--isolation gvisor: %w; runsc executes what is in %s, so this user must be able to read it", err, sidecarDir)
	}
	// runsc cannot mount a fresh proc beside a masked one. The program sees gVisor's.
	s.setup.Root.Entries = slices.DeleteFunc(s.setup.Root.Entries, func(entry rootfs.Entry) bool {
		return entry.Kind == rootfs.Mask && rootfs.Within(entry.Path, "/proc")
	})
	policy := *s.policy
	policy.Without = append(slices.Clone(policy.Without), Landlock)
	s.policy = &policy

	e.hostTasks = gVisorOwnTasks + gVisorTasksPerTask*s.limits.Pids
	e.adapt = func(spawn *wire.Spawn) {
		e.job.Filter = spawn.Filter
		spawn.Filter, spawn.Guard = nil, seccomp.NestedGuard()
		spawn.Dir, spawn.OpenFiles = "/", unix.RLIM_INFINITY
		e.run.spawn.Filter = nil // so no listener is expected
	}
	s.onReady = append(s.onReady, guardMemory(e))
	s.notes = append(s.notes, "gVisor ("+runsc+") runs the program over these mounts, with a /proc, /dev, /sys and loopback of its own, and enforces the filter and the pids limit",
		"gVisor has no Landlock, and does not list the calls that the filter refuses")
	return nil
}

// findRunsc returns the resolved path of runsc. Relative entries of PATH would
// let the working folder choose the engine.
func findRunsc() (string, error) {
	for _, folder := range filepath.SplitList(os.Getenv("PATH") + ":" + standardPath) {
		if !path.IsAbs(folder) {
			continue
		}
		if source, err := rootfs.Resolve(path.Join(folder, "runsc")); err == nil && source.Mode&unix.S_IFMT == unix.S_IFREG && source.Mode&0o111 != 0 {
			return source.Path, nil
		}
	}
	return "", errors.New("--isolation gvisor needs runsc, and there is none on PATH; " +
		"run: sudo apt-get install runsc, or see https://gvisor.dev/docs/user_guide/install/")
}

// sidecarDir lies beside runsc in its releases since July 2026. It holds
// programs that runsc executes, gVisor's kernel among them.
const sidecarDir = "gvisor-bin"

// lendSidecars shows the programs in dir where runsc looks for them. They are
// lent one by one, since a symlink among them would lead nowhere in the room.
func (s *spec) lendSidecars(dir string) error {
	s.protectSibling(dir)
	sidecars, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, sidecar := range sidecars {
		source, err := rootfs.Resolve(path.Join(dir, sidecar.Name()))
		if err != nil {
			return err
		}
		s.protect(source.Path)
		if err := s.lendEngine(source.Path, path.Join(wire.EngineDir, sidecarDir, sidecar.Name())); err != nil {
			return err
		}
	}
	return nil
}

// changingPlaces lists the outermost places that the program or the host may
// change, of which gVisor must cache nothing.
func (s *spec) changingPlaces() (places []string, err error) {
	for _, entry := range s.setup.Root.Entries {
		covered := slices.ContainsFunc(places, func(place string) bool { return rootfs.Within(entry.Path, place) })
		if covered || rootfs.Within(entry.Path, wire.EngineDir) || !entry.Writable && entry.Source.Path == "" {
			continue
		}
		if !utf8.ValidString(entry.Path) || rootfs.Within(entry.Path, "/sys") {
			return nil, fmt.Errorf("--isolation gvisor cannot show a share at %q; give it another place with SRC:DST", entry.Path)
		}
		places = slices.DeleteFunc(places, func(place string) bool { return rootfs.Within(place, entry.Path) })
		places = append(places, entry.Path)
	}
	return places, nil
}
