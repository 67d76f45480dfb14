// Package prefix builds the instructions that go in front of a compiled
// program at run time. Each prefix has a listing in seccomp/programs.
package prefix

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/fold"
)

// Decide gives an action to the named calls, whatever their arguments.
func Decide(arch abi.Arch, names []string, action uint32) []unix.SockFilter {
	g := fold.Graph{}
	program := g.Continue(0)
	byCall := program
	for _, name := range names {
		byCall = g.IfCall(arch, name, g.Return(action), byCall)
	}
	return fold.Assemble(g.IfArch(arch.Audit(), byCall, program))
}

// IdleChown makes every form of chown succeed and do nothing.
func IdleChown(arch abi.Arch) []unix.SockFilter {
	return Decide(arch, []string{"chown", "lchown", "fchown", "fchownat"}, unix.SECCOMP_RET_ERRNO) // errno 0 is success
}

// OwnThreads fails a tgkill that is aimed at any process but pid.
func OwnThreads(arch abi.Arch, pid uint32) []unix.SockFilter {
	g := fold.Graph{}
	program, refuse := g.Continue(0), g.Return(unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS))
	byCall := g.IfCall(arch, "tgkill", g.IfArg(0, pid, program, refuse), program)
	return fold.Assemble(g.IfArch(arch.Audit(), byCall, program))
}

// Watch chooses among three programs that follow it, each of length
// instructions. The second gets [abi.PathCalls], except that the third gets an
// execve whose three unused arguments are zero. The first gets all other calls.
func Watch(arch abi.Arch, length uint32) []unix.SockFilter {
	g := fold.Graph{}
	other, watched, unwatched := g.Continue(0), g.Continue(length), g.Continue(2*length)
	execve := unwatched
	for arg := uint32(5); arg >= 3; arg-- {
		execve = g.IfZero(arg, execve, watched)
	}
	byCall := g.IfCall(arch, "execve", execve, other)
	for _, call := range abi.PathCalls {
		if call.Name != "execve" {
			byCall = g.IfCall(arch, call.Name, watched, byCall)
		}
	}
	return fold.Assemble(g.IfArch(arch.Audit(), byCall, other))
}
