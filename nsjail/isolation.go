package nsjail

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
)

// The levels above native. Each builds the same room, and starts in it an
// engine, a job of jailctl's, which runs the program.
const (
	levelGVisor = "gvisor"
	levelWasm   = "wasm"
)

func (s *spec) resolveIsolation() error {
	if err := s.checkLevel(); err != nil || s.isNative() {
		return err
	}
	e, resolveLevel := &engine{level: s.policy.Isolation}, s.resolveWasm
	if e.level == levelGVisor {
		resolveLevel = s.resolveGVisor
	}
	flag := "--isolation " + e.level
	if slices.ContainsFunc(s.setup.Root.Entries, func(entry rootfs.Entry) bool { return rootfs.Within(entry.Path, wire.EngineDir) }) {
		return errors.New(flag + " keeps " + wire.EngineDir + " for itself; give the share another place with SRC:DST")
	}
	helper, err := s.cmd.helperPath(flag)
	if err != nil {
		return err
	}
	if err := s.lendEngine(helper, wire.EngineProgram); err != nil {
		return err
	}
	s.setup.Root.Entries = append(s.setup.Root.Entries, rootfs.Entry{Kind: rootfs.Scratch, Path: wire.EngineScratch, Dir: true, Writable: true})
	if err := resolveLevel(e); err != nil {
		return err
	}
	open := s.open
	s.open = func(r *run) (room, error) {
		inner, err := open(r)
		if err != nil {
			return nil, err
		}
		return e.join(r, inner), nil
	}
	return nil
}

func (s *spec) isNative() bool { return s.policy.Isolation == "" || s.policy.Isolation == "native" }

// checkLevel refuses what neither level can honour.
func (s *spec) checkLevel() error {
	p := s.policy
	if s.isNative() {
		return nil
	} else if p.Isolation != levelGVisor && p.Isolation != levelWasm {
		return fmt.Errorf("--isolation %q: there is no such level; the levels are native, gvisor and wasm", p.Isolation)
	}
	for _, option := range []struct {
		flag string
		used bool
	}{
		{"--allow-host", len(p.AllowHosts) > 0},
		{"--add-host", len(p.AddHosts) > 0},
		{"--publish", len(p.Publish) > 0},
		{"--allow-package", len(p.AllowPackages) > 0},
		{"--allow-packages", len(p.PackageFiles) > 0},
		{"--session", p.Session != ""},
		{"--trace", p.Trace},
		{"--without namespaces", s.waives(Namespaces)},
	} {
		if option.used {
			return errors.New("--isolation " + p.Isolation + " cannot honour " + option.flag + "; drop it, or use --isolation native")
		}
	}
	return nil
}

// lendEngine shows a host program in the room, read-only.
func (s *spec) lendEngine(program, inside string) error {
	source, err := rootfs.Resolve(program)
	if err == nil {
		s.setup.Root.Entries = append(s.setup.Root.Entries, rootfs.Entry{Kind: rootfs.Share, Path: inside, Source: source})
	}
	return err
}
