package policy

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
)

// setIDRules close every way to create a set-id file or a file capability,
// which would outlive the sandbox in a writable share. mkdir is absent because
// the kernel drops these bits from its mode.
func setIDRules(refuse Action) []Rule {
	return []Rule{
		rule(refuse, "chmod fchmod creat mknod", anyBit(1, abi.SetID)),
		rule(refuse, "fchmodat fchmodat2 mknodat", anyBit(2, abi.SetID)),
		rule(refuse, "open", anyBit(1, abi.OpenCreates), anyBit(2, abi.SetID)),
		rule(refuse, "openat", anyBit(2, abi.OpenCreates), anyBit(3, abi.SetID)),
		// These take their mode or flags through memory, which a filter cannot read.
		rule(Fail(unix.ENOSYS), "openat2 clone3 io_uring_setup io_uring_enter io_uring_register"),
	}
}

// withoutSetID extends an allow-list, which already refuses user namespaces.
func withoutSetID(p Profile) Profile {
	p.Rules = append(setIDRules(Report), p.Rules...)
	return p
}

// setIDGuard allows everything else, and needs no listener.
func setIDGuard() Profile {
	refuse := Fail(unix.EPERM)
	return Profile{
		Rules: append(setIDRules(refuse),
			// Writing a file capability takes CAP_SETFCAP, which another user namespace grants.
			rule(refuse, "clone unshare", anyBit(0, unix.CLONE_NEWUSER)),
			rule(refuse, "setns", anyBit(1, unix.CLONE_NEWUSER)),
			rule(refuse, "setns", is(1, 0)), // any kind of namespace
		),
		Unlisted: Allow,
		// A future call may take a mode, as fchmodat2 did.
		Unknown: Fail(unix.ENOSYS),
	}
}

// nestedGuard is setIDGuard for a program that needs user namespaces. It
// could gain CAP_SETFCAP in one, so it may write no extended attribute.
func nestedGuard() Profile {
	return Profile{
		Rules:    append(setIDRules(Fail(unix.EPERM)), rule(Fail(unix.EOPNOTSUPP), "setxattr lsetxattr fsetxattr setxattrat")),
		Unlisted: Allow,
		Unknown:  Fail(unix.ENOSYS),
	}
}
