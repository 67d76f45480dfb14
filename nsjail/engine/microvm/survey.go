package microvm

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"strings"

	"github.com/jail/jail/nsjail/engine/microvm/vmm"
	"github.com/jail/jail/nsjail/internal/wire"
)

const dataDir = wire.EngineVMM + "/data"

var transportDrivers = map[vmm.Transport]string{vmm.Serial: "virtio_console", vmm.Vsock: "vmw_vsock_virtio_transport"}

// Survey prints a [wire.Survey]. It runs on the host, and its arguments are a VMM's name and its program.
func Survey(args []string) error {
	if len(args) != 2 || vmm.Drivers[args[0]] == nil {
		return fmt.Errorf("there is no driver for the VMM %q", args)
	}
	name, program := args[0], args[1]
	place := wire.EngineVMM + "/" + path.Base(program)
	survey := wire.Survey{Files: map[string]string{place: program}}
	survey.Drivers = []string{"virtio_mmio", "fuse", transportDrivers[vmm.Drivers[name].Transport()]}
	data, err := vmm.Drivers[name].Data(program)
	if err != nil {
		return err
	}
	for _, file := range data {
		survey.Files[dataDir+"/"+path.Base(file)] = file
	}
	if survey.Command, err = addLibraries(survey.Files, program, place, wire.EngineVMM+"/lib"); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// The guest's init needs these.
	if _, err = addLibraries(survey.Files, self, wire.EngineProgram, wire.EngineLibraries); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(survey)
}

// addLibraries gives a program's loader and libraries places in dir. It returns the
// command that starts the program at place with those, whatever the sandbox's /lib holds.
func addLibraries(files map[string]string, program, place, dir string) (command []string, err error) {
	file, err := elf.Open(program)
	if err != nil {
		return nil, fmt.Errorf("%s must be the program itself, and no script: %w", program, err)
	}
	defer file.Close()
	loader := loaderOf(file)
	if loader == "" {
		return []string{place}, nil
	}
	listing, err := (&exec.Cmd{Path: loader, Args: []string{loader, "--list", program}, Env: []string{}, Dir: "/"}).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = errors.New(strings.TrimSpace(string(exit.Stderr)))
	}
	if err != nil {
		return nil, fmt.Errorf("list the libraries of %s: %w", program, err)
	}
	for line := range strings.Lines(string(listing)) { // as in "libc.so.6 => /lib/libc.so.6 (0x7f00)"
		name, rest, _ := strings.Cut(strings.TrimSpace(line), " => ")
		if library, _, found := strings.Cut(rest, " (0x"); found {
			files[dir+"/"+path.Base(name)] = library
		}
	}
	files[dir+"/"+path.Base(loader)] = loader
	return []string{dir + "/" + path.Base(loader), "--library-path", dir, place}, nil
}

// loaderOf returns the path of a program's dynamic loader, or "" if it is static.
func loaderOf(program *elf.File) string {
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(segment.Open())
			return string(bytes.TrimRight(name, "\x00"))
		}
	}
	return ""
}
