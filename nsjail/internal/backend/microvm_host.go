package backend

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/wire"
)

const getQEMU = "run: sudo apt-get install qemu-system-x86"

// findVMM returns the VMM that was asked for, or else the first that is installed. It never chooses emulation.
func findVMM(asked string) (name, program string, err error) {
	const qemu = "qemu-system-x86_64"
	switch asked {
	case "":
		if program = findProgram("firecracker"); program != "" {
			return wire.Firecracker, program, nil
		} else if program = findProgram(qemu); program != "" {
			return wire.QEMU, program, nil
		}
		return "", "", errors.New("--isolation microvm needs firecracker or " + qemu + ", and neither is on PATH; " + getQEMU)
	case wire.Firecracker:
		if program = findProgram("firecracker"); program == "" {
			err = errors.New("--vmm firecracker: there is no firecracker on PATH; get it from https://github.com/firecracker-microvm/firecracker/releases, or use --vmm qemu")
		}
	case wire.QEMU, wire.EmulatedQEMU:
		if program = findProgram(qemu); program == "" {
			err = errors.New("--vmm " + asked + ": there is no " + qemu + " on PATH; " + getQEMU)
		}
	default:
		err = fmt.Errorf("--vmm %q: there is no such VMM; they are firecracker, qemu and qemu-tcg", asked)
	}
	return asked, program, err
}

// checkKVM makes the checks that need no boot. KVM may pass them all, and still run nothing.
func checkKVM() error {
	const otherwise = "or use --isolation gvisor (--vmm qemu-tcg needs no KVM, but is no security boundary)"
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	if flags := strings.Fields(string(cpus)); len(flags) > 0 && !slices.Contains(flags, "vmx") && !slices.Contains(flags, "svm") {
		return errors.New("--isolation microvm needs KVM, and this processor shows neither vmx nor svm; " +
			"turn on virtualisation in the firmware, or nested virtualisation if this is a virtual machine, " + otherwise)
	}
	fd, err := unix.Open(wire.KVM, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil {
		return unix.Close(fd)
	}
	fix := "load it with sudo modprobe kvm_intel or kvm_amd, and give a container --device /dev/kvm"
	if errors.Is(err, unix.EACCES) {
		fix = "join its group with sudo usermod -aG kvm $USER and log in again"
	}
	return fmt.Errorf("--isolation microvm needs KVM, and %w; %s, %s", &fs.PathError{Op: "cannot open", Path: wire.KVM, Err: err}, fix, otherwise)
}

// addKVM shows the device. A user's groups reach it from inside too, but
// root's sandbox runs as a user with none, and so gets a node of its own.
func addKVM(editor *mounts.Editor, id identity.Identity) {
	ownDir := ""
	if info, err := os.Stat(wire.KVM); id.RemapRoot && err == nil && info.Mode()&0o006 != 0o006 {
		ownDir = wire.EngineDevices
	}
	editor.AddDevice(wire.KVM, ownDir)
}
