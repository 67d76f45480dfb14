package policy

import "golang.org/x/sys/unix"

// strictProfile is computation and files only.
func strictProfile() Profile {
	return allowList([]Rule{
		// Node, Rust and asyncio make their pipes with socketpair. A datagram
		// pair is left out, since it can send to any other socket.
		rule(Allow, "socketpair", is(0, unix.AF_UNIX), masked(1, socketType, unix.SOCK_STREAM)),
		rule(Allow, "socketpair", is(0, unix.AF_UNIX), masked(1, socketType, unix.SOCK_SEQPACKET)),
		// glibc looks for nscd like this at every lookup of a user.
		rule(Fail(unix.EAFNOSUPPORT), "socket",
			is(0, unix.AF_UNIX), is(1, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)),
	})
}
