package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const vsockDevice = "/stand-in/vhost-device-vsock"

func start(c *config) error {
	if err := tryCalls(); err != nil {
		return err
	} else if _, err := os.Stat(vsockDevice); err == nil {
		return emulate(c)
	}
	return playGuest(c)
}

// tryCalls makes those of Firecracker's system calls that a sandbox might refuse. What they open is left open.
func tryCalls() error {
	const kvmGetAPIVersion = 0xae00
	runtime.LockOSThread()
	kvm, openErr := unix.Open("/dev/kvm", unix.O_RDWR|unix.O_CLOEXEC, 0)
	_, ioctlErr := unix.IoctlRetInt(kvm, kvmGetAPIVersion)
	if errors.Is(ioctlErr, unix.ENOTTY) {
		ioctlErr = nil // it got as far as /dev/null, which stands in for KVM
	}
	_, eventErr := unix.Eventfd(0, unix.EFD_CLOEXEC)
	_, timerErr := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	_, memoryErr := unix.MemfdCreate("guest_mem", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	allow := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}}
	err := errors.Join(os.NewSyscallError("open /dev/kvm", openErr), os.NewSyscallError("ioctl", ioctlErr), os.NewSyscallError("eventfd", eventErr),
		os.NewSyscallError("timerfd_create", timerErr), os.NewSyscallError("memfd_create", memoryErr),
		os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&allow))); errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	return err
}

// playGuest asks for the attributes of the root, and then tries to open its stream again.
func playGuest(c *config) error {
	const filesPort, opGetattr = "_2", 3
	own, err := net.Listen("unix", c.Vsock.Socket)
	if err != nil {
		return err
	}
	defer own.Close()
	stream, err := net.Dial("unix", c.Vsock.Socket+filesPort)
	if err != nil {
		return err
	}
	request := struct {
		Hello byte
		fuse.GetAttrIn
	}{}
	request.InHeader = fuse.InHeader{Length: uint32(binary.Size(request.GetAttrIn)), Opcode: opGetattr, NodeId: fuse.FUSE_ROOT_ID}
	var reply struct {
		fuse.OutHeader
		fuse.AttrOut
	}
	if err := errors.Join(binary.Write(stream, binary.NativeEndian, request), binary.Read(stream, binary.NativeEndian, &reply)); err != nil {
		return err
	}
	_, err = net.Dial("unix", c.Vsock.Socket+filesPort)
	return fmt.Errorf("nothing to boot with; vcpu_count=%d root_is_folder=%t opens_twice=%t", c.Machine.CPUs, reply.IsDir(), err == nil)
}

// emulate boots the guest as configured, adding only what emulation needs.
func emulate(c *config) error {
	control := c.Vsock.Socket + ".vhost"
	device := exec.Command(vsockDevice, "--guest-cid", fmt.Sprint(c.Vsock.CID), "--uds-path", c.Vsock.Socket, "--socket", control)
	device.Stdout, device.Stderr = os.Stdout, os.Stderr
	if err := device.Start(); err != nil {
		return err
	}
	for unix.Access(control, unix.F_OK) != nil { // jail's deadline ends this
		time.Sleep(5 * time.Millisecond)
	}
	memory := strconv.FormatUint(c.Machine.MemoryMiB, 10) + "M"
	return unix.Exec("/usr/bin/qemu-system-x86_64", []string{
		"qemu-system-x86_64", "-machine", "microvm,memory-backend=ram", "-accel", "tcg,tb-size=128", "-cpu", "Nehalem,+rdrand",
		"-smp", fmt.Sprint(c.Machine.CPUs), "-m", memory, "-object", "memory-backend-memfd,id=ram,share=on,size=" + memory,
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-chardev", "socket,id=vsock,path=" + control, "-device", "vhost-user-vsock-device,chardev=vsock",
		"-kernel", c.BootSource.Kernel, "-initrd", c.BootSource.Initrd,
		"-append", "mitigations=off no_timer_check tsc=reliable tsc_early_khz=2000000 " + c.BootSource.Arguments,
	}, nil)
}
