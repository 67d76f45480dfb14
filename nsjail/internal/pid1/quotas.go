package pid1

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// quotaShare is the part of each per-user quota that one sandbox gets. Linux
// charges what is used in a user namespace to that namespace's owner as well,
// so a sandbox that had all of one could starve its caller.
const quotaShare = 4

// limitInotify sets the user namespace's own limits. It returns what is left open, if anything.
func (r *room) limitInotify() (unconfined []string) {
	open := []string{"the caller's inotify instances and watches can be used up"}
	if r.Bare {
		return open
	}
	for _, kind := range []string{"instances", "watches"} {
		text, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_" + kind)
		whole, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil || setSysctl("user/max_inotify_"+kind, max(whole/quotaShare, 1)) != nil {
			return open
		}
	}
	return nil
}

// limitOwnResources sets the limits that are the same for every program, which inherits them.
func limitOwnResources() error {
	// Linux ignores RLIMIT_CORE=0 when core_pattern is a pipe, but treats 1 as
	// "do not dump". This keeps the program's memory from the host's handler.
	limits := map[int]unix.Rlimit{unix.RLIMIT_CORE: lowered(unix.RLIMIT_CORE, 1, 1)}
	for _, resource := range []int{unix.RLIMIT_SIGPENDING, unix.RLIMIT_MSGQUEUE} {
		var whole unix.Rlimit
		if err := unix.Getrlimit(resource, &whole); err != nil {
			return os.NewSyscallError("read a resource limit", err)
		} else if whole.Cur != unix.RLIM_INFINITY {
			limits[resource] = unix.Rlimit{Cur: whole.Cur / quotaShare, Max: whole.Cur / quotaShare}
		}
	}
	for resource, limit := range limits {
		if err := unix.Setrlimit(resource, &limit); err != nil {
			return os.NewSyscallError("set a resource limit", err)
		}
	}
	return nil
}

// setSysctl is only for settings that belong to one of the sandbox's namespaces.
func setSysctl(name string, value int) error {
	fd, err := unix.Open("/proc/sys/"+name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(strconv.Itoa(value)))
	return err
}
