package fork

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/script"
)

// cloneInto tries to have the child born in a version 2 cgroup. If it cannot be, PID stays 0.
func (c Child) cloneInto(s *script.Script, cgroup *os.File, flags uintptr, start script.Label) {
	s.Set(c.InCgroup, 1)
	args := script.Struct{flags | unix.CLONE_INTO_CGROUP, 0, c.Sharing.Addr(), c.PID.Addr(), int(unix.SIGCHLD), 0, 0, 0, 0, 0, s.File(cgroup)}
	s.Clone(start, unix.SYS_CLONE3, args, unix.CLONE_ARGS_SIZE_VER2)
}
