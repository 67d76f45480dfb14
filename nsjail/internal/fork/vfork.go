package fork

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/script"
)

// Start returns once a child that is cloned with flags has executed or ended.
// If a step failed, the child has been reaped.
func Start(flags uintptr, steps func(*script.Script)) (pid int, err error) {
	s := script.New()
	child := Add(s, flags|unix.CLONE_VFORK, nil, func(Child) { steps(s) })
	err = s.Run()
	if pid = s.Value(child.PID); err != nil && pid != 0 {
		Reap(pid)
	}
	return pid, err
}
