package vmm

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// qemu drives QEMU's microvm machine, with KVM unless it is emulated.
type qemu struct{ emulated bool }

func (qemu) Transport() Transport { return Serial }

// Data looks beneath QEMU's prefix, where its own build and the distributions put things.
func (q qemu) Data(program string) (files []string, err error) {
	prefix := filepath.Dir(filepath.Dir(program))
	find := func(name string, folders ...string) bool {
		for _, folder := range folders {
			if _, err := os.Stat(filepath.Join(prefix, folder, name)); err == nil {
				files = append(files, filepath.Join(prefix, folder, name))
				return true
			}
		}
		return false
	}
	for _, name := range []string{"bios-microvm.bin", "pvh.bin", "kvmvapic.bin", "linuxboot_dma.bin"} {
		if !find(name, "share/qemu", "share/qemu-firmware", "share/seabios") {
			return nil, fmt.Errorf("QEMU's firmware %s is not in %s; install all of QEMU, on Debian with: sudo apt-get install qemu-system-x86", name, filepath.Join(prefix, "share/qemu"))
		}
	}
	if q.emulated { // some builds have the emulator in a module
		find("accel-tcg-x86_64.so", "lib/x86_64-linux-gnu/qemu", "lib64/qemu", "lib/qemu")
	}
	return files, nil
}

func (q qemu) Prepare(m Machine) (*Launch, error) {
	streams := make([]*os.File, m.Streams)
	l := &Launch{
		Env:    []string{"QEMU_MODULE_DIR=" + m.DataDir},
		Accept: func(stream int) (io.ReadWriteCloser, error) { return streams[stream-1], nil },
	}
	accelerator, cpu, arguments := "kvm", "host", "console=ttyS0 reboot=t "
	if q.emulated {
		// With a thread for each vCPU, QEMU 7.2 can run code that another has just patched, and the guest panics.
		accelerator, cpu = "tcg,thread=single,tb-size=128", "Nehalem-v1,+rdrand"
		// Emulation is no boundary to harden, and is slow to clear memory, as Linux does to an initramfs that it frees.
		arguments += "mitigations=off init_on_alloc=0 retain_initrd "
		// A busy host spoils the guest's own measure of its clock.
		arguments += "no_timer_check tsc=reliable tsc_early_khz=" + strconv.Itoa(counterKHz()) + " "
	}
	l.Args = []string{
		"-machine", "microvm", "-accel", accelerator, "-cpu", cpu, "-m", strconv.FormatInt(m.MemoryBytes>>20, 10), "-smp", strconv.Itoa(m.CPUs),
		"-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio", "-L", m.DataDir,
		"-kernel", m.Kernel, "-initrd", "/proc/self/fd/" + l.pass(m.Initramfs), "-append", arguments + m.Arguments,
		"-device", "virtio-serial-device,max_ports=" + strconv.Itoa(m.Streams+1), // port 0 is kept for a console
	}
	for i := range streams {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return nil, os.NewSyscallError("socketpair", err)
		}
		streams[i] = os.NewFile(uintptr(pair[0]), "the guest's stream")
		l.Args = append(l.Args,
			"-chardev", fmt.Sprintf("socket,id=stream%d,fd=%s", i+1, l.pass(os.NewFile(uintptr(pair[1]), "QEMU's stream"))),
			"-device", fmt.Sprintf("virtserialport,chardev=stream%d,nr=%[1]d", i+1))
	}
	return l, nil
}
