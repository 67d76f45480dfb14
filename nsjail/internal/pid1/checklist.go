package pid1

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// checklist is everything that happens between the fork and the program's
// first instruction. Each step needs a right that a later one takes away.
// It also returns the position of the call that yields the seccomp listener, or -1.
func (s *sandbox) checklist(c *command, cgroup *os.File) (list *fork.Checklist, listener int) {
	if s.session { // PID 1 is confined already, but other commands can reach the child
		hungUp := func() bool { return descriptor.Ready(int(c.conn.File.Fd()), unix.POLLRDHUP) != 0 }
		list = fork.Watched(hungUp)
	} else { // PID 1 needs its rights for this fork, and gives them up while the child waits
		list = fork.Gated(func() error { return s.confine(c.InitFilters) })
	}

	// The cgroup, first, so that all that follows is counted. Its namespace comes
	// after, since that is rooted at the cgroup which the process is in.
	if cgroup != nil {
		list.Cgroup = cgroup.Fd()
	} else {
		for _, join := range c.CgroupJoins {
			list.Add("join the cgroup", unix.SYS_WRITE, join.Fd(), "0", 1)
		}
	}
	if !s.Bare && !s.session {
		list.Add("create the cgroup namespace", unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP)
	}

	// A process group in PID 1's Unix session. As the leader of a session of its
	// own, the program would be in an orphaned group, which Ctrl-Z cannot stop.
	if c.leader {
		list.Add("create the process group", unix.SYS_SETSID)
	} else {
		list.Add("create the process group", unix.SYS_SETPGID, 0, 0)
	}
	if c.terminal != nil {
		c.terminal.take(list, c.leader)
	}

	// Resource limits.
	list.SetLimit(unix.RLIMIT_NOFILE, lowered(unix.RLIMIT_NOFILE, c.OpenFiles, unix.RLIM_INFINITY))
	if s.session { // the hard value is the command's mark, and the soft one stays the caller's
		var own unix.Rlimit
		_ = unix.Getrlimit(unix.RLIMIT_LOCKS, &own)
		list.SetLimit(unix.RLIMIT_LOCKS, lowered(unix.RLIMIT_LOCKS, own.Cur, c.mark))
	}
	if c.MaxTasks > 0 {
		tasks := uint64(c.MaxTasks + c.OtherTasks + s.threads) // RLIMIT_NPROC counts PID 1's threads too
		list.SetLimit(unix.RLIMIT_NPROC, lowered(unix.RLIMIT_NPROC, tasks, tasks))
	}
	if size := uint64(s.Root.ScratchBytes); s.Bare && size > 0 {
		list.SetLimit(unix.RLIMIT_FSIZE, lowered(unix.RLIMIT_FSIZE, size, size))
	}
	if c.Affinity != nil {
		list.Add("set the CPU affinity", unix.SYS_SCHED_SETAFFINITY, 0, 8*len(c.Affinity), c.Affinity)
	}

	// Identity and capabilities. Where the bounding set cannot be emptied, no_new_privs makes it moot.
	for capability, may := 0, hasCapability(unix.CAP_SETPCAP); may && knownCapability(capability); capability++ {
		if c.Capabilities>>capability&1 == 0 {
			list.Add("empty the bounding set", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
		}
	}
	if s.RemapRoot && !s.session {
		list.Add("drop the caller's groups", unix.SYS_SETGROUPS, 0, 0)
		list.Add("set the group", unix.SYS_SETRESGID, s.ID, s.ID, s.ID)
		list.Add("set the user", unix.SYS_SETRESUID, s.ID, s.ID, s.ID)
		// The change resets this to fs.suid_dumpable, for the memory that the child shares with PID 1.
		list.Add("forbid tracing PID 1", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	}
	list.SetCapabilities(c.Capabilities)
	list.Add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	// After the capabilities go, so that it is a folder which the program itself may enter.
	list.AddStep(wire.StepChdir, "enter the working folder", unix.SYS_CHDIR, c.Dir)

	// Landlock and seccomp both need no_new_privs.
	if s.ruleset >= 0 {
		list.AddStep(wire.StepLandlock, "apply the Landlock ruleset", unix.SYS_LANDLOCK_RESTRICT_SELF, s.ruleset, 0)
	}
	if c.Filter != nil && !s.shielded {
		list.LoadFilter(seccomp.Shield(), 0)
	}
	if c.DiskGuard != nil {
		list.LoadFilter(c.DiskGuard, 0)
	}
	if !s.session {
		// With no pid namespace, nothing else would end a child whose parent died here.
		list.Add("wait for PID 1", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, int(unix.SIGKILL))
		list.Await()
		list.Add("wait for PID 1", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, 0)
	}

	// Descriptors: three streams and nothing else.
	for target, fd := range c.streams {
		list.Add("connect the streams", unix.SYS_DUP3, fd, target, 0)
	}
	list.Add("close other descriptors", unix.SYS_CLOSE_RANGE, 3, ^uintptr(0), unix.CLOSE_RANGE_CLOEXEC)
	if c.Control != nil {
		list.Add("pass the engine its socket", unix.SYS_FCNTL, c.Control.Fd(), unix.F_SETFD, 0)
	}
	list.ResetSignals()
	if c.terminal != nil && c.leader {
		list.IgnoreSignal(unix.SIGHUP) // or its exit would end what it leaves running
	}

	// The program's filter, last, so that a profile need allow nothing of ours but execve.
	listener = -1
	if c.Guard != nil {
		list.LoadFilter(c.Guard, 0)
	}
	if c.Filter != nil {
		listener = list.LoadFilter(c.Filter, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
		list.LoadFilter(c.Filter, 0)
		list.OrElse(unix.EBUSY) // an outer sandbox has the one listener
	}
	list.Exec(c.path, c.Args, c.Env)
	if shell := ShellCommand(c.path, c.Args, c.Dir); shell != nil {
		list.Exec(shell[0], shell, c.Env)
		list.OrElse(unix.ENOEXEC)
	}
	return list, listener
}

// lowered is the current limit on a resource, brought down to soft and hard.
func lowered(resource int, soft, hard uint64) unix.Rlimit {
	var limit unix.Rlimit
	_ = unix.Getrlimit(resource, &limit)
	return unix.Rlimit{Cur: min(soft, hard, limit.Max), Max: min(hard, limit.Max)}
}

func hasCapability(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective>>capability&1 != 0
}

func knownCapability(capability int) bool {
	return capability <= unix.CAP_AUDIT_READ || capability < 64 && unix.Prctl(unix.PR_CAPBSET_READ, uintptr(capability), 0, 0, 0) != unix.EINVAL
}
