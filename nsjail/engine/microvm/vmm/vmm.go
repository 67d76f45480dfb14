// Package vmm has a driver for each virtual machine monitor.
//
// A guest has no disk and no network card. All that joins it to the host is a
// console, and byte streams that it opens by number.
//
// It is not an API, and may change in any release. Use package nsjail.
package vmm

import (
	"io"
	"os"
	"strconv"

	"github.com/jail/jail/nsjail/internal/wire"
)

// Drivers are found by the name that --vmm gives.
var Drivers = map[string]Driver{
	wire.Firecracker:  firecracker{},
	wire.QEMU:         qemu{},
	wire.EmulatedQEMU: qemu{emulated: true},
}

// A Driver knows how one VMM is configured.
type Driver interface {
	// Data lists the files, other than libraries, that the VMM installed at program reads. It runs on the host.
	Data(program string) ([]string, error)
	Transport() Transport
	// Prepare starts nothing. What it makes goes with the sandbox, so nothing need be removed.
	Prepare(Machine) (*Launch, error)
}

// A Transport is how a guest opens a stream.
type Transport string

const (
	// Serial makes stream N the virtio-serial port N.
	Serial Transport = "serial"
	// Vsock makes stream N a connection to port N of the host.
	Vsock Transport = "vsock"
)

// A Machine is a guest to boot.
type Machine struct {
	// Kernel is the path of a bare ELF.
	Kernel    string
	Initramfs *os.File
	// Arguments end the kernel's command line. The driver puts first those of its
	// own, which name the console and make a reboot end the VMM.
	Arguments string
	// MemoryBytes is a whole number of MiB.
	MemoryBytes int64
	CPUs        int
	// Streams are numbered from 1 to this.
	Streams int
	// DataDir has the files of [Driver.Data], by their base names.
	// WorkDir is the only folder in which the VMM may make a file.
	DataDir, WorkDir string
}

// A Launch is how to start a VMM. It has no stdin, and its stdout and stderr are the console.
type Launch struct {
	// Args follow the program's name.
	Args, Env []string
	// Files become descriptors 3 and up. The caller closes them once the VMM has started.
	Files []*os.File
	// Accept returns the host's end of a stream, and may wait for ever for the guest to open it.
	// A stream opens only once, so that no program in the guest can open it again.
	Accept func(stream int) (io.ReadWriteCloser, error)
}

// pass adds a file to the launch, and returns its number in the VMM.
func (l *Launch) pass(file *os.File) string {
	l.Files = append(l.Files, file)
	return strconv.Itoa(2 + len(l.Files))
}
