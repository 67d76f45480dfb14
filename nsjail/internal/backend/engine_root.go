package backend

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/jail/jail/nsjail/internal/calls"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
)

// shareRoot readies a root that the engine has in common with the program, and that
// an image or an earlier program may have filled.
func (e engine) shareRoot(b *plan.Builder, editor *mounts.Editor) error {
	if err := editor.Reserve(wire.EngineDir); err != nil {
		return fmt.Errorf("--isolation %s: %w", e.Level, err)
	}
	if !b.NoSeccomp {
		calls.AskOfRenames(b, editor.HasLowerFolders())
	}
	return nil
}

// refuseDynamicEngine is refuseDynamic for jailctl.
func (e engine) refuseDynamicEngine(editor *mounts.Editor) error {
	jailctl := editor.MountAt(wire.EngineProgram).Source.Path
	return e.refuseDynamic(editor, jailctl, "install a static one, with make install or from a release")
}

// refuseDynamic refuses an engine's program that would take its loader or libraries from
// a root that is not the host's. They would run on the host's kernel, outside the level.
func (e engine) refuseDynamic(editor *mounts.Editor, program, fix string) error {
	cause := editor.ChoosesLibraries()
	if cause == "" {
		return nil
	} else if static, err := isStatic(program); err != nil || static {
		return err
	}
	return errors.New("--isolation " + e.Level + ": " + program + " is not static, so it would run the libraries of " + cause + " on the host's kernel; " + fix)
}

// isStatic reports whether a file is a 64-bit ELF program that names no loader; see elf(5).
// Package debug/elf would make jail much larger.
func isStatic(name string) (bool, error) {
	const magic, typeInterpreter = "\x7fELF\x02", 3
	file, err := os.Open(name)
	if err != nil {
		return false, err
	}
	defer file.Close()
	var header [64]byte
	if n, _ := file.ReadAt(header[:], 0); n < len(header) || string(header[:len(magic)]) != magic {
		return false, nil
	}
	order := binary.NativeEndian
	table, size, count := int64(order.Uint64(header[32:])), int64(order.Uint16(header[54:])), int64(order.Uint16(header[56:]))
	for i := range count {
		var kind [4]byte
		if _, err := file.ReadAt(kind[:], table+i*size); err != nil {
			return false, fmt.Errorf("read %s: %w", name, err)
		} else if order.Uint32(kind[:]) == typeInterpreter {
			return false, nil
		}
	}
	return true, nil
}
