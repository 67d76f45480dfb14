package pid1

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
)

// StepChdir is the step that enters the working folder.
const StepChdir = "enter the working folder"

// checklist is everything that happens between the fork and the program's
// first instruction. Each step needs a right that a later one takes away.
// It also returns the position of the call that yields the seccomp listener.
func (r *room) checklist(l *launch) (c *fork.Checklist, listener int) {
	c = new(fork.Checklist)

	// The cgroup, first, so that all that follows is counted.
	if !l.bornInCgroup {
		for _, join := range l.CgroupJoins {
			c.Add("join the cgroup", unix.SYS_WRITE, join.Fd(), "0", 1)
		}
	}
	if !r.Bare && (r.resident == nil || r.resident.keepsAdmin) {
		c.Add("create the cgroup namespace", unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP)
	}

	// A process group in PID 1's session. As the leader of a session of its
	// own, the program would be an orphan, which Ctrl-Z cannot stop.
	if r.resident.lendsSession() {
		c.Add("create the process group", unix.SYS_SETPGID, 0, 0)
	} else {
		leadSession(c, l.terminal)
	}
	if l.terminal != nil {
		c.TakeForeground(int(l.terminal.slave.Fd()))
	}

	// Resource limits.
	c.SetLimit(unix.RLIMIT_NOFILE, lowered(unix.RLIMIT_NOFILE, l.OpenFiles, unix.RLIM_INFINITY))
	// Exactly 1 also keeps core dumps from a handler that runs on the host.
	c.SetLimit(unix.RLIMIT_CORE, lowered(unix.RLIMIT_CORE, 1, 1))
	if l.MaxTasks > 0 {
		l.ownTasks = r.ownTasks()
		tasks := uint64(l.MaxTasks + l.OtherTasks + l.ownTasks)
		c.SetLimit(unix.RLIMIT_NPROC, lowered(unix.RLIMIT_NPROC, tasks, tasks))
	}
	if size := uint64(r.Root.ScratchBytes); r.Bare && size > 0 {
		c.SetLimit(unix.RLIMIT_FSIZE, lowered(unix.RLIMIT_FSIZE, size, size))
	}
	if l.Affinity != nil {
		c.SetAffinity(*l.Affinity)
	}

	// Identity and capabilities.
	// Where the bounding set cannot be emptied, no_new_privs makes it moot.
	for capability, may := 0, holds(unix.CAP_SETPCAP); may && knownCapability(capability); capability++ {
		if l.Capabilities>>capability&1 == 0 {
			c.Add("empty the bounding set", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
		}
	}
	if r.Stranger {
		c.Add("drop the caller's groups", unix.SYS_SETGROUPS, 0, 0)
		c.Add("set the group", unix.SYS_SETRESGID, r.ID, r.ID, r.ID)
		c.Add("set the user", unix.SYS_SETRESUID, r.ID, r.ID, r.ID)
	}
	r.resident.identify(c)
	c.SetCapabilities(l.Capabilities)
	c.Add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	c.Add(StepChdir, unix.SYS_CHDIR, l.Dir)

	if r.ruleset >= 0 {
		c.Add("apply the Landlock ruleset", unix.SYS_LANDLOCK_RESTRICT_SELF, r.ruleset, 0)
	}

	// Descriptors: three streams and nothing else.
	for target, fd := range l.streams {
		c.Add("connect the streams", unix.SYS_DUP3, fd, target, 0)
	}
	c.Add("close other descriptors", unix.SYS_CLOSE_RANGE, 3, ^uintptr(0), unix.CLOSE_RANGE_CLOEXEC)
	if l.Control != nil {
		c.Add("pass the engine its socket", unix.SYS_FCNTL, l.Control.Fd(), unix.F_SETFD, 0)
	}
	c.ResetSignals()
	if l.terminal != nil && !r.resident.lendsSession() {
		c.IgnoreSignal(unix.SIGHUP) // or its exit would end what it leaves running
	}

	// Seccomp, last, so that a profile need allow nothing of ours but execve.
	listener = -1
	if l.Guard != nil {
		c.LoadFilter(l.Guard, 0)
	}
	if l.Filter != nil && l.listen {
		listener = c.LoadFilter(l.Filter, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	} else if l.Filter != nil {
		c.LoadFilter(l.Filter, 0)
	}
	c.Exec(l.path, l.Args, l.Env)
	return c, listener
}

// lowered is the current limit on a resource, brought down to soft and hard.
func lowered(resource int, soft, hard uint64) unix.Rlimit {
	var limit unix.Rlimit
	_ = unix.Getrlimit(resource, &limit)
	return unix.Rlimit{Cur: min(soft, hard, limit.Max), Max: min(hard, limit.Max)}
}

// ownTasks counts PID 1's threads, which RLIMIT_NPROC charges to the program.
func (r *room) ownTasks() int {
	var stat unix.Stat_t
	if unix.Stat("/proc/self/task", &stat) != nil {
		return 0
	}
	return int(stat.Nlink) - 2
}

func holds(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective>>capability&1 != 0
}

func knownCapability(capability int) bool {
	return capability <= unix.CAP_AUDIT_READ || capability < 64 && unix.Prctl(unix.PR_CAPBSET_READ, uintptr(capability), 0, 0, 0) != unix.EINVAL
}
