package pid1

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// checklist is everything that happens between the fork and the program's
// first instruction. Each step needs a right that a later one takes away.
// It also returns the position of the call that yields the seccomp listener.
func (r *room) checklist(l *launch) (c *fork.Checklist, listener int) {
	if l.inSession() { // PID 1 is confined already, but other commands can reach the child
		c = fork.Watched(l.isAbandoned)
	} else { // PID 1 needs its rights for this fork, and gives them up while the child waits
		c = fork.Gated(func() error { return r.confine(l.InitFilters) })
	}

	// The cgroup, first, so that all that follows is counted.
	if l.bornInCgroup {
		c.InCgroup(int(l.CgroupDir.Fd()))
	} else {
		for _, join := range l.CgroupJoins {
			c.Add("join the cgroup", unix.SYS_WRITE, join.Fd(), "0", 1)
		}
	}
	if !r.Bare && !l.inSession() {
		c.Add("create the cgroup namespace", unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP)
	}

	// A process group in PID 1's session. As the leader of a session of its
	// own, the program would be an orphan, which Ctrl-Z cannot stop.
	if !l.leads {
		c.Add("create the process group", unix.SYS_SETPGID, 0, 0)
	} else {
		leadSession(c, l.terminal)
	}
	if l.terminal != nil {
		c.TakeForeground(int(l.terminal.slave.Fd()))
	}

	// Resource limits.
	c.SetLimit(unix.RLIMIT_NOFILE, lowered(unix.RLIMIT_NOFILE, l.OpenFiles, unix.RLIM_INFINITY))
	if l.inSession() {
		c.SetLimit(unix.RLIMIT_LOCKS, marked(l.mark))
	}
	if l.MaxTasks > 0 {
		// RLIMIT_NPROC charges PID 1's threads to the program too.
		tasks := uint64(l.MaxTasks + l.OtherTasks + r.threads)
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
	if r.RemapRoot && !l.inSession() {
		c.Add("drop the caller's groups", unix.SYS_SETGROUPS, 0, 0)
		c.Add("set the group", unix.SYS_SETRESGID, r.ID, r.ID, r.ID)
		c.Add("set the user", unix.SYS_SETRESUID, r.ID, r.ID, r.ID)
		// The change resets this to fs.suid_dumpable, for the memory that the child shares with PID 1.
		c.Add("forbid tracing PID 1", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	}
	c.SetCapabilities(l.Capabilities)
	c.Add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	c.AddStep(wire.StepChdir, "enter the working folder", unix.SYS_CHDIR, l.Dir)

	if r.ruleset >= 0 {
		c.AddStep(wire.StepLandlock, "apply the Landlock ruleset", unix.SYS_LANDLOCK_RESTRICT_SELF, r.ruleset, 0)
	}

	if l.Filter != nil && !l.shielded {
		c.LoadFilter(seccomp.Shield(), 0)
	}
	if l.DiskGuard != nil {
		c.LoadFilter(l.DiskGuard, 0)
	}
	if !l.inSession() {
		// With no pid namespace, nothing else would end a child whose parent died here.
		c.Add("wait for PID 1", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, int(unix.SIGKILL))
		c.Await()
		c.Add("wait for PID 1", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, 0)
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
	if l.terminal != nil && l.leads {
		c.IgnoreSignal(unix.SIGHUP) // or its exit would end what it leaves running
	}

	// Seccomp, last, so that a profile need allow nothing of ours but execve.
	listener = -1
	if l.Guard != nil {
		c.LoadFilter(l.Guard, 0)
	}
	if l.Filter != nil {
		listener = c.LoadFilter(l.Filter, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
		c.LoadFilter(l.Filter, 0)
		c.OrElse(unix.EBUSY) // an outer sandbox has the one listener
	}
	c.Exec(l.path, l.Args, l.Env)
	if isText(l.inDir(l.path)) {
		c.Exec(shell, append([]string{shell, l.path}, l.Args[1:]...), l.Env)
		c.OrElse(unix.ENOEXEC)
	}
	return c, listener
}

func leadSession(c *fork.Checklist, t *terminal) {
	c.Add("create the process group", unix.SYS_SETSID)
	if t != nil {
		c.Add("take the terminal", unix.SYS_IOCTL, t.slave.Fd(), unix.TIOCSCTTY, 0)
	}
}

// lowered is the current limit on a resource, brought down to soft and hard.
func lowered(resource int, soft, hard uint64) unix.Rlimit {
	var limit unix.Rlimit
	_ = unix.Getrlimit(resource, &limit)
	return unix.Rlimit{Cur: min(soft, hard, limit.Max), Max: min(hard, limit.Max)}
}

func holds(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective>>capability&1 != 0
}

func knownCapability(capability int) bool {
	return capability <= unix.CAP_AUDIT_READ || capability < 64 && unix.Prctl(unix.PR_CAPBSET_READ, uintptr(capability), 0, 0, 0) != unix.EINVAL
}
