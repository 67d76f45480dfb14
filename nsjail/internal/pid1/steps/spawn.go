package steps

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/seccomp"
)

// A Program is one that PID 1 forks.
type Program struct {
	*wire.Spawn
	Sandbox *Sandbox
	// Threads is how many PID 1 has, and ControlFD the number that an engine's Control has there.
	Threads, ControlFD int
	// The rest apply only InSession. Mark is [wire.Command.Mark].
	InSession bool
	Mark      uint64
	// Leader has it lead a Unix session of its own.
	Leader bool

	// [Program.Fork] sets these. A descriptor that was not opened is 0 or an error.
	Child                   fork.Child
	Listener, Master, Slave script.Word
	// Gate is an eventfd. Outside a session, the child waits until it is given [Pass] or any other number.
	Gate script.Word
}

// Pass lets the child through its gate. Any other number ends it.
const Pass = 1

// Fork adds the steps that find the program and fork it. PID 1 goes on at once.
//
// The child shares PID 1's descriptors until it executes. That is how the listener reaches
// PID 1 with no call that the filter would have to allow, and why PID 1 must then put its own streams back.
func (p *Program) Fork(s *script.Script) {
	p.Listener, p.Master, p.Slave, p.Gate = s.Var(), s.Var(), s.Var(), s.Var()
	if p.Terminal != nil {
		p.openTerminal(s)
	}
	file := Find(s, p.Args, p.Env, p.Dir)
	if !p.InSession {
		p.Gate = s.Call(fork.Doing("wait for PID 1"), unix.SYS_EVENTFD2, 0, unix.EFD_CLOEXEC)
	}
	// Only the caller may enter the cgroup, so this thread takes back the file
	// system identity that it gave up to build the root. setreuid(-1, -1) changes
	// no id, but resets this thread's fsuid to its euid.
	s.Try(unix.SYS_SETREUID, -1, -1)
	p.Child = fork.Add(s, unix.CLONE_FILES, p.CgroupDir, func(child fork.Child) {
		// Each step needs a right that a later one takes away.
		p.joinGroups(s, child)
		p.limit(s)
		p.dropPrivileges(s)
		p.enterLayers(s)
		p.inheritNothing(s)
		p.loadFilter(s)
		file.Execute(s)
	})
}

func (p *Program) joinGroups(s *script.Script, child fork.Child) {
	// The cgroup, first, so that all that follows is counted. Its namespace comes
	// after, since that is rooted at the cgroup which the process is in.
	s.If(child.InCgroup.Is(0), func() {
		for _, join := range p.CgroupJoins {
			s.Call(fork.Doing("join the cgroup"), unix.SYS_WRITE, s.File(join), "0", 1)
		}
	})
	if !p.Sandbox.Bare && !p.InSession {
		s.Call(fork.Doing("create the cgroup namespace"), unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP)
	}
	// A process group in PID 1's Unix session. As the leader of a session of its
	// own, the program would be in an orphaned group, which Ctrl-Z cannot stop.
	if p.Leader {
		s.Call(fork.Doing("create the process group"), unix.SYS_SETSID)
	} else {
		s.Call(fork.Doing("create the process group"), unix.SYS_SETPGID)
	}
	if p.Terminal != nil {
		p.TakeTerminal(s)
	}
}

func (p *Program) limit(s *script.Script) {
	Lower(s, unix.RLIMIT_NOFILE, p.OpenFiles, unix.RLIM_INFINITY)
	if p.InSession { // the hard value is the command's mark, and the soft one stays the caller's
		Lower(s, unix.RLIMIT_LOCKS, ownLimit(s, unix.RLIMIT_LOCKS).Cur, p.Mark)
	}
	if p.MaxTasks > 0 {
		tasks := uint64(p.MaxTasks + p.OtherTasks + p.Threads) // RLIMIT_NPROC counts PID 1's threads too
		Lower(s, unix.RLIMIT_NPROC, tasks, tasks)
	}
	if size := uint64(p.Sandbox.Root.ScratchBytes); p.Sandbox.Bare && size > 0 {
		Lower(s, unix.RLIMIT_FSIZE, size, size)
	}
	if p.Affinity != nil {
		s.Call(fork.Doing("set the CPU affinity"), unix.SYS_SCHED_SETAFFINITY, 0, 8*len(p.Affinity), p.Affinity)
	}
}

func (p *Program) dropPrivileges(s *script.Script) {
	// A session's is empty already. Without namespaces only root can empty it, and no_new_privs makes it moot.
	if !p.InSession && (!p.Sandbox.Bare || hasCapability(unix.CAP_SETPCAP)) {
		fork.EmptyBoundingSet(s, p.Capabilities)
	}
	if !p.InSession {
		p.Sandbox.TakeIdentity(s)
	}
	fork.SetCapabilities(s, p.Capabilities)
	s.Call(fork.Doing("set no_new_privs"), unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	// After the capabilities go, so that it is a folder which the program itself may enter.
	s.Call(wire.StepChdir.Doing("enter the working folder"), unix.SYS_CHDIR, p.Dir)
}

// TakeIdentity has a root caller's process become the unprivileged user.
func (box *Sandbox) TakeIdentity(s *script.Script) {
	if box.RemapRoot {
		s.Call(fork.Doing("drop the caller's groups"), unix.SYS_SETGROUPS)
		s.Call(fork.Doing("set the group"), unix.SYS_SETRESGID, box.ID, box.ID, box.ID)
		s.Call(fork.Doing("set the user"), unix.SYS_SETRESUID, box.ID, box.ID, box.ID)
	}
	ForbidTracing(s) // the flag belongs to the memory, which PID 1 and its child share
}

// enterLayers needs no_new_privs.
func (p *Program) enterLayers(s *script.Script) {
	if p.Sandbox.Landlock != nil && !p.InSession {
		s.Call(wire.StepLandlock.Doing("apply the Landlock ruleset"), unix.SYS_LANDLOCK_RESTRICT_SELF, p.Sandbox.Ruleset)
	}
	if p.Filter != nil && !p.Shielded {
		fork.LoadFilter(s, seccomp.Shield())
	}
	if p.DiskGuard != nil {
		fork.LoadFilter(s, p.DiskGuard)
	}
	if !p.InSession {
		// With no pid namespace, nothing else would end a child whose parent died here.
		explain, number := fork.Doing("wait for PID 1"), s.Var()
		s.Call(explain, unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, int(unix.SIGKILL))
		s.Call(explain, unix.SYS_READ, p.Gate, number.Addr(), 8)
		s.FailIf(number.IsNot(Pass), explain)
		s.Call(explain, unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, 0)
	}
}

// inheritNothing leaves the program three streams, and no other descriptor or signal setting.
func (p *Program) inheritNothing(s *script.Script) {
	for target, stream := range p.Streams {
		fd := p.Sandbox.Null
		if stream != nil {
			fd = s.File(stream)
		} else if p.Terminal != nil && p.Terminal.Serves[target] {
			fd = p.Slave
		}
		s.Call(fork.Doing("connect the streams"), unix.SYS_DUP3, fd, target)
	}
	s.Call(fork.Doing("close other descriptors"), unix.SYS_CLOSE_RANGE, 3, -1, unix.CLOSE_RANGE_CLOEXEC)
	if p.Control != nil {
		s.Call(fork.Doing("pass the engine its socket"), unix.SYS_FCNTL, p.ControlFD, unix.F_SETFD, 0)
	}
	fork.ResetSignals(s)
	if p.Terminal != nil && p.Leader { // or its exit would end what it leaves running
		s.Call(fork.Doing("ignore a signal"), unix.SYS_RT_SIGACTION, int(unix.SIGHUP), &script.Ignore, 0, script.SigsetBytes)
	}
}

// loadFilter comes last, so that a profile need allow nothing of ours but execve.
func (p *Program) loadFilter(s *script.Script) {
	if p.Guard != nil {
		fork.LoadFilter(s, p.Guard)
	}
	if p.Filter == nil {
		return
	}
	// From Linux 5.19 no signal interrupts a call that the listener has received.
	whole := s.Data(fork.SockFprog(slices.Concat(p.FilterPrefix, p.Filter)))
	p.Listener = s.Try(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, whole)
	s.If(p.Listener.FailedWith(unix.EINVAL), func() {
		s.Set(p.Listener, s.Try(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, whole))
	})
	s.If(p.Listener.Failed(), func() {
		s.FailIf(p.Listener.FailedWith(unix.EBUSY).Not(), fork.LoadingFilter()) // an outer sandbox has the one listener
		fork.LoadFilter(s, p.Filter)
	})
}
