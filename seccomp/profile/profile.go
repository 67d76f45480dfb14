// Package profile compiles seccomp profiles written in Docker's JSON format.
// It needs cgo and the build tag libseccomp; without them [Compile] says so.
//
// A profile means what it means to Docker for a program with no capabilities:
//
//   - Arguments are compared on all 64 bits. To refuse one value of an int
//     argument, whose upper half the kernel ignores, use SCMP_CMP_MASKED_EQ
//     with the mask 4294967295.
//   - An entry's args must all hold, unless two have the same index: then any
//     one of them is enough.
//   - Where the default action is an errno, calls from Linux 5.1 on that are
//     newer than any the profile names get ENOSYS, so that libc falls back.
//
// It differs from Docker in these ways:
//
//   - Where entries overlap the strictest action wins, and among equals the first.
//   - A call of another architecture kills the process, whatever archMap says.
//   - Unknown fields and names are errors, and flags have no effect.
//   - The listener is the sandbox's, so SCMP_ACT_NOTIFY is an error and the
//     program cannot make a listener of its own.
//
// It is not an API, and may change in any release. Use package nsjail.
package profile

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/compile"
)

const (
	maxBytes = 1 << 20
	maxTests = 4096 // args times names, over all entries
)

// Compile returns a profile's program for this architecture and this kernel's
// version, in the form of seccomp.Builtin. Load it with a listener: calls that
// the profile fails with the errno that seccomp.Refuse gives are sent there,
// to be reported.
//
// A profile may take up 1 MiB, in UTF-8 or UTF-16, and make 4096 comparisons
// of arguments. It must allow execve and exit_group unconditionally. An error
// names the entry at fault, as in "syscalls[2]: names[0]".
func Compile(dockerJSON []byte) (program []byte, err error) {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return nil, fmt.Errorf("read the kernel's version: %w", err)
	}
	h := host{arch: abi.Native}
	if _, err := fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &h.kernel[0], &h.kernel[1]); err != nil {
		return nil, fmt.Errorf("read the kernel's version: %w", err)
	}
	p, err := translate(dockerJSON, h)
	if err != nil {
		return nil, err
	}
	return compile.Program(p, h.arch)
}
