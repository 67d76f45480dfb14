package vmm

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
)

// firecracker drives Firecracker 1.8 or later, the first to describe its devices through
// ACPI. It keeps its own seccomp filters, and the sandbox does the work of its jailer.
type firecracker struct{}

// guestCID is the lowest vsock address that is not reserved; see vsock(7).
const guestCID = 3

func (firecracker) Transport() Transport { return Vsock }

func (firecracker) Data(string) ([]string, error) { return nil, nil }

func (firecracker) Prepare(m Machine) (*Launch, error) {
	file, socket := filepath.Join(m.WorkDir, "firecracker.json"), filepath.Join(m.WorkDir, "vsock")
	l := &Launch{Args: []string{"--no-api", "--level", "Error", "--config-file", file}}
	type object = map[string]any
	config, err := json.Marshal(object{
		"boot-source": object{
			"kernel_image_path": m.Kernel,
			"initrd_path":       "/proc/self/fd/" + l.pass(m.Initramfs),
			// Firecracker exits only on a reset through the keyboard controller.
			"boot_args": "console=ttyS0 reboot=k " + m.Arguments,
		},
		"machine-config": object{"vcpu_count": m.CPUs, "mem_size_mib": m.MemoryBytes >> 20},
		"vsock":          object{"guest_cid": guestCID, "uds_path": socket},
		"drives":         []object{}, // required, though empty
	})
	if err != nil {
		return nil, err
	} else if err := os.WriteFile(file, config, 0o600); err != nil {
		return nil, err
	}
	// Firecracker hands the guest's connection to port N to whoever listens at uds_path_N.
	listeners := make([]net.Listener, m.Streams)
	for i := range listeners {
		if listeners[i], err = net.Listen("unix", socket+"_"+strconv.Itoa(i+1)); err != nil {
			return nil, err
		}
	}
	l.Accept = func(stream int) (io.ReadWriteCloser, error) {
		defer listeners[stream-1].Close()
		return listeners[stream-1].Accept()
	}
	return l, nil
}
