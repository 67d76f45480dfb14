package kernel

import (
	"fmt"
	"strings"
)

// needs are the options of a kernel's configuration that a guest relies on. One that names no module must be built in.
var needs = []struct{ option, module string }{
	{"X86_64", ""},
	{"PVH", ""},  // QEMU boots a bare ELF by this entry point
	{"ACPI", ""}, // the VMMs describe their devices with it
	{"BLK_DEV_INITRD", ""},
	{"BINFMT_ELF", ""},
	{"BINFMT_SCRIPT", ""},
	{"DEVTMPFS", ""},
	{"PROC_FS", ""},
	{"SYSFS", ""},
	{"TMPFS", ""},
	{"UNIX98_PTYS", ""},
	{"SERIAL_8250_CONSOLE", ""},
	{"UNIX", ""},
	{"INET", ""},
	{"SECCOMP_FILTER", ""},
	{"MEMCG", ""},
	{"CGROUP_PIDS", ""},
	{"VIRTIO_MMIO", "virtio_mmio"},
	{"VIRTIO_CONSOLE", "virtio_console"}, // QEMU's streams
	{"FUSE_FS", "fuse"},
	{"VIRTIO_VSOCKETS", "vmw_vsock_virtio_transport"}, // Firecracker's streams
}

// checkConfig refuses a configuration that lacks one of the needs, and returns the modules that meet the rest.
func checkConfig(config string) (modules []string, err error) {
	values := map[string]string{}
	for line := range strings.Lines(config) {
		option, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[option] = value
	}
	var lacking []string
	for _, need := range needs {
		switch value := values["CONFIG_"+need.option]; {
		case value == "m" && need.module != "":
			modules = append(modules, need.module)
		case value != "y":
			lacking = append(lacking, "CONFIG_"+need.option+"=y")
		}
	}
	if len(lacking) > 0 {
		return nil, fmt.Errorf("a guest needs %s, which this kernel lacks; use Debian's cloud kernel", strings.Join(lacking, ", "))
	}
	return modules, nil
}
