package gvisor

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp"
)

func (s *script) loadFilter(step string, program []byte) {
	header := s.words(int64(len(program)/unix.SizeofSockFilter), s.put(program)) // struct sock_fprog
	s.add(step, unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, header)
}

// addInitGuard refuses the calls that reach Init although it is another user's.
// It is loaded whatever the program's own filter is, since the verdict rests on Init.
func addInitGuard(s *script) {
	s.loadFilter("load the filter that guards init", seccomp.GVisorInitGuard())
}
