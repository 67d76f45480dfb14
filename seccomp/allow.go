package seccomp

import (
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/fold"
	"github.com/jail/jail/seccomp/internal/prefix"
)

// IsCall reports whether this architecture has a system call of that name.
func IsCall(name string) bool {
	_, ok := abi.Native.Number(name)
	return ok
}

// Allowing returns a program that allows the named calls, and leaves the others to program.
func Allowing(names []string, program []byte) []byte {
	return append(fold.Encode(prefix.Decide(abi.Native, names, unix.SECCOMP_RET_ALLOW)), program...)
}

// Asking returns a prefix for any program, which sends the named calls to the listener.
func Asking(names []string) []byte {
	return fold.Encode(prefix.Decide(abi.Native, names, unix.SECCOMP_RET_USER_NOTIF))
}

// Allows reports whether a program lets a call through with those arguments.
func Allows(program []byte, name string, args [6]uint64) bool {
	return verdict(program, name, args) == unix.SECCOMP_RET_ALLOW
}

// AlwaysAllows is [Allows] for any arguments: the program decides without reading one.
func AlwaysAllows(program []byte, name string) bool {
	return verdict(program, name) == unix.SECCOMP_RET_ALLOW
}

// verdict runs a program on a struct seccomp_data, which ends before its arguments if none are given.
// The machine returns 0, which kills, for a load past the end.
func verdict(program []byte, name string, args ...[6]uint64) uint32 {
	number, known := abi.Native.Number(name)
	raw, _ := fold.Decode(program)
	var instructions []bpf.Instruction
	for _, in := range raw {
		instructions = append(instructions, bpf.RawInstruction{Op: in.Code, Jt: in.Jt, Jf: in.Jf, K: in.K}.Disassemble())
	}
	machine, err := bpf.NewVM(instructions)
	if err != nil || !known {
		return 0
	}
	words := []uint32{number, abi.Native.Audit(), 0, 0}
	for _, six := range args {
		for _, arg := range six {
			words = append(words, uint32(arg), uint32(arg>>32))
		}
	}
	data, _ := binary.Append(nil, binary.BigEndian, words) // as the machine reads each word
	action, _ := machine.Run(data)
	return uint32(action)
}

// undoers are the calls that would undo another layer if a profile allowed them, with the reason.
var undoers = map[string]string{
	"clone clone3 unshare setns": "in a new user namespace the program would have every capability, and with those much of the kernel",
	"mount umount2 pivot_root open_tree open_tree_attr move_mount fsopen fsconfig fsmount fspick mount_setattr": "a change to the mounts could uncover hidden files, or make read-only ones writable",
	"open_by_handle_at":          "a file handle leads past the sandbox's root",
	"keyctl add_key request_key": "keyrings have no namespace, so the program would get the caller's keys",
	"vmsplice":                   "it pins memory that no limit counts",
	"syslog":                     "the kernel's log has no namespace",
	"socket socketpair":          "some families, such as vsock, reach past the network namespace; --seccomp default allows the others",
	"ioctl":                      "only the requests that type into a terminal or load kernel code are refused",
	"seccomp":                    "only a second listener is refused, which could let every refused call through",
}

// Objection says why a call is never added to a built-in profile, or is empty.
func Objection(name string) string {
	for names, reason := range undoers {
		if slices.Contains(strings.Fields(names), name) {
			return reason
		}
	}
	return ""
}

// NeedsCapability reports whether a call fails for a program with no capabilities, whatever the filter says.
func NeedsCapability(name string) bool {
	return slices.Contains(strings.Fields(`acct chroot clock_settime delete_module finit_module init_module ioperm iopl
		kexec_file_load kexec_load reboot setdomainname sethostname settimeofday swapoff swapon vhangup`), name)
}
