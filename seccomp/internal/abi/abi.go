// Package abi holds the facts about the kernel that filters and their reports
// share. It is static data, so linking it costs nothing at start.
package abi

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Arch is a supported architecture, spelt as GOARCH.
type Arch string

// Both are 64-bit and little-endian, and agree on every constant used here.
const (
	AMD64  Arch = "amd64"
	ARM64  Arch = "arm64"
	Native Arch = Arch(runtime.GOARCH)
)

// Calls is one more than the highest known system call number.
const Calls = uint32(len(sharedCalls))

// X32Bit marks a call of the x32 ABI, which shares amd64's audit value.
const X32Bit = 0x40000000

// Flags that decide whether a call is refused.
const (
	// CloneNamespaces omits CLONE_NEWTIME, whose bit clone reads as part of the exit signal.
	CloneNamespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	UnshareNamespaces = CloneNamespaces | unix.CLONE_NEWTIME
	// OpenCreates are the flags that make open read its mode argument.
	OpenCreates = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
	SetID       = unix.S_ISUID | unix.S_ISGID
)

// Audit returns the value of seccomp_data.arch, or 0 if a is unsupported.
func (a Arch) Audit() uint32 {
	switch a {
	case AMD64:
		return unix.AUDIT_ARCH_X86_64
	case ARM64:
		return unix.AUDIT_ARCH_AARCH64
	}
	return 0
}

// Name returns the name of a system call, or "" if the number is unknown.
func (a Arch) Name(number uint32) string {
	switch {
	case number >= FirstShared && number < Calls:
		return sharedCalls[number]
	case a == AMD64 && number < uint32(len(amd64Calls)):
		return amd64Calls[number]
	case a == ARM64 && number < uint32(len(arm64Calls)):
		return arm64Calls[number]
	}
	return ""
}

func (a Arch) Number(name string) (number uint32, ok bool) {
	for number = range Calls {
		if name != "" && a.Name(number) == name {
			return number, true
		}
	}
	return 0, false
}

// ReportedErrno is what a call gets when it is refused through the listener.
// A notification does not say which rule sent it, so the name alone decides.
func ReportedErrno(name string) unix.Errno {
	if name == "socket" || name == "socketpair" {
		return unix.EAFNOSUPPORT
	}
	return unix.EPERM
}

// InitIDs is how many process ids, from 0, a sandbox keeps for the threads of
// its PID 1. It is a power of two, so that a mask can test for them, and is
// below 300, where the kernel starts again when the ids run out.
const InitIDs = 32

// UserID is the program's user and group in a sandbox.
const UserID = 1000

// A PathCall is a system call that looks a path up.
type PathCall struct {
	Name  string
	At    bool // a directory's descriptor comes before the path
	Opens bool // it reads or runs the file, and does not only ask about it
}

// PathCalls are the calls that seccomp.Watching sends to the listener.
var PathCalls = [...]PathCall{
	{"open", false, true}, {"openat", true, true}, {"openat2", true, true}, {"execve", false, true}, {"execveat", true, true},
	{"stat", false, false}, {"lstat", false, false}, {"newfstatat", true, false}, {"statx", true, false},
	{"access", false, false}, {"faccessat", true, false}, {"faccessat2", true, false}, {"chdir", false, false},
}
