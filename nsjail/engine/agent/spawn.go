package agent

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/seccomp"
)

// spawn returns once the program has executed.
//
// The child shares our descriptors until then, as it does PID 1's natively. That is how its seccomp
// listener reaches us, and why our own streams must be put back.
func (c *command) spawn() (listener *os.File, err error) {
	a := c.agent
	files, err := c.streams.open(c)
	defer c.streams.handedOver()
	if err != nil {
		return nil, err
	}
	s := script.New()
	listening := s.Var()
	child := fork.Add(s, unix.CLONE_VFORK|unix.CLONE_FILES, a.cgroup, func(child fork.Child) {
		if a.cgroup != nil {
			s.FailIf(child.InCgroup.Is(0), fork.Doing("join the cgroup"))
		}
		c.becomeProgram(s, files, listening)
	})
	a.mutex.Lock()
	defer a.mutex.Unlock()
	err = a.runFork(s)
	for fd, own := range a.own {
		_ = unix.Dup3(int(own.Fd()), fd, 0)
	}
	notify(a.forked)
	if listener = steps.Take(s, listening); err != nil {
		wire.CloseAll(listener)
		return nil, err
	}
	c.pid = s.Value(child.PID)
	a.running[c.pid] = c
	return listener, nil
}

// runFork runs a script that starts a program. gVisor counts a task against the RLIMIT_NPROC of the real
// user that an ancestor was born to, so the child must be born to another than our own threads are.
func (a *agent) runFork(s *script.Script) error {
	if !a.GVisor {
		return s.Run()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own := unix.Getuid()
	if err := setThreadUser(own + 1); err != nil {
		return err
	}
	defer setThreadUser(own) //nolint:errcheck // it has just worked
	return s.Run()
}

// setThreadUser sets the real user of this thread alone.
func setThreadUser(id int) error {
	const unchanged = math.MaxUint32
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uintptr(id), unchanged, unchanged); errno != 0 {
		return wire.StepOther.Fail("set the user", errno)
	}
	return nil
}

func (c *command) becomeProgram(s *script.Script, files [3]*os.File, listener script.Word) {
	a, spawn := c.agent, &c.Spawn
	// A sole program shares our Unix session, as it does PID 1's natively. As a leader, it would die of closing its terminal.
	program := steps.Program{Leader: !c.Sole || a.GVisor}
	if program.Leader {
		s.Call(fork.Doing("create the process group"), unix.SYS_SETSID)
	} else {
		s.Call(fork.Doing("create the process group"), unix.SYS_SETPGID)
	}
	if c.Terminal != nil {
		program.Slave = s.File(c.streams.slave)
		program.TakeTerminal(s)
	}
	steps.Lower(s, unix.RLIMIT_NOFILE, spawn.OpenFiles, unix.RLIM_INFINITY)
	steps.Lower(s, markLimit, c.Mark, c.Mark)
	if a.cgroup == nil && a.Pids > 0 {
		steps.Lower(s, unix.RLIMIT_NPROC, uint64(a.Pids), uint64(a.Pids))
	}
	c.takeIdentity(s)
	s.Call(fork.Doing("set no_new_privs"), unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	s.Call(wire.StepChdir.Doing("enter the working folder"), unix.SYS_CHDIR, spawn.Dir)
	file := steps.Find(s, spawn.Args, spawn.Env, spawn.Dir)
	for fd, stream := range files {
		s.Call(fork.Doing("connect the streams"), unix.SYS_DUP3, s.File(stream), fd)
	}
	fork.ResetSignals(s)
	if c.Terminal != nil && !c.Sole { // or its exit would end what it leaves running
		s.Call(fork.Doing("ignore a signal"), unix.SYS_RT_SIGACTION, int(unix.SIGHUP), &script.Ignore, 0, script.SigsetBytes)
	}
	c.loadFilters(s, listener)
	file.Execute(s)
}

func (c *command) takeIdentity(s *script.Script) {
	owner := c.agent.Owner
	if c.agent.GVisor {
		shown := plan.UserID
		if c.Root {
			shown = 0
		}
		ShowRootAs(s, shown)
		return
	}
	fork.EmptyBoundingSet(s, 0)
	s.Call(fork.Doing("drop root's groups"), unix.SYS_SETGROUPS)
	s.Call(fork.Doing("set the group"), unix.SYS_SETRESGID, owner, owner, owner)
	s.Call(fork.Doing("set the user"), unix.SYS_SETRESUID, owner, owner, owner)
	fork.SetCapabilities(s, 0)
}

// ShowRootAs is for gVisor, where the sandbox's files are root's. It has a child become
// root, with no capability once it executes, in a user namespace that gives root another id.
func ShowRootAs(s *script.Script, id int) {
	write := func(name, text string) {
		explain := fork.Doing("map the user and group")
		file := s.Call(explain, unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/self/"+name, unix.O_WRONLY|unix.O_CLOEXEC)
		s.Call(explain, unix.SYS_WRITE, file, text, len(text))
		s.Close(file)
	}
	s.Call(fork.Doing("set the user"), unix.SYS_SETRESUID, 0, 0, 0)
	s.Call(fork.Doing("create the user namespace"), unix.SYS_UNSHARE, unix.CLONE_NEWUSER)
	// Where this file exists, gid_map is refused until it says so; see user_namespaces(7).
	s.If(s.Try(unix.SYS_NEWFSTATAT, unix.AT_FDCWD, "/proc/self/setgroups", new(unix.Stat_t)).Is(0), func() { write("setgroups", "deny") })
	write("uid_map", fmt.Sprint(id, " 0 1"))
	write("gid_map", fmt.Sprint(id, " 0 1"))
	// The change of user made the memory that we share with our parent undumpable. That
	// gives the parent's files in /proc to root, who is the program.
	s.Call(fork.Doing("give the parent its files in /proc"), unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
	fork.EmptyBoundingSet(s, 0)
}

// loadFilters comes last, so that a profile need allow nothing of ours but execve.
func (c *command) loadFilters(s *script.Script, listener script.Word) {
	spawn := &c.Spawn
	if c.agent.GVisor { // which has no listener, and needs no filter to show a program as root
		fork.LoadFilter(s, seccomp.GVisorInitGuard())
		if c.Root {
			fork.LoadFilter(s, seccomp.WithoutListener(spawn.Guard))
		}
		if len(spawn.Filter) > 0 {
			fork.LoadFilter(s, seccomp.WithoutListener(spawn.Filter))
		}
		return
	}
	if len(spawn.Guard) > 0 {
		fork.LoadFilter(s, spawn.Guard)
	}
	if len(spawn.Filter) > 0 {
		whole := fork.SockFprog(slices.Concat(spawn.FilterPrefix, spawn.Filter))
		s.Set(listener, s.Call(fork.LoadingFilter(), unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, whole))
	}
}
