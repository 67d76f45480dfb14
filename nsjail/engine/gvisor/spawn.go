package gvisor

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/agent"
	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/seccomp"
)

// Users in gVisor's kernel. runsc shows the sandbox's files as root's, so the
// program is root there, in a user namespace that calls that user 1000.
const (
	// initUser keeps the program from signalling or tracing Init.
	initUser = 1
	// countedUser keeps Init out of the program's count of tasks, which gVisor
	// makes by the real user that an ancestor was born to.
	countedUser = 2
)

const (
	// firstStream is the lowest descriptor that is free in Init.
	firstStream = 3
	childSignal = 1 << (unix.SIGCHLD - 1)
	allSignals  = -1
)

// prepare gives Init the streams, and what it needs to watch a child.
func prepare(s *script.Script, streams []*os.File, offset int) {
	for fd, stream := range streams {
		s.FailIf(s.File(stream).IsNot(firstStream+fd), func(error) error { return errors.New("runsc left descriptors open in init") })
	}
	if offset > 0 {
		s.Call(fork.Doing("find stdin's place"), unix.SYS_LSEEK, firstStream, offset, io.SeekStart)
	}
	// gVisor's /dev is memory outside --disk, and would be the program's own.
	s.Call(fork.Doing("close /dev to new files"), unix.SYS_FCHOWNAT, unix.AT_FDCWD, "/dev", initUser, -1)
	// These are runsc's, and a program could try to reopen them through /proc/1/fd.
	for fd := range firstStream {
		s.Call(fork.Doing("close runsc's streams"), unix.SYS_CLOSE, fd)
	}
	// gVisor, unlike Linux, lets a signal's default action end its PID 1.
	s.Call(fork.Doing("block signals"), unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, script.Struct{allSignals}, 0, script.SigsetBytes)

	// Init changes its user and keeps its capabilities. It must start as root, since
	// later releases of runsc give no other user the bundle's capabilities.
	mask := capabilityMask()
	s.Call(fork.Doing("set init's user"), unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1)
	s.Call(fork.Doing("set init's user"), unix.SYS_SETRESUID, countedUser, initUser, initUser)
	s.Call(fork.Doing("set init's user"), unix.SYS_CAPSET,
		&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &[2]unix.CapUserData{{Effective: mask, Permitted: mask}})
}

func capabilityMask() (mask uint32) {
	for _, capability := range initCapabilities {
		mask |= 1 << capability
	}
	return mask
}

// spawn starts Init's one child, which must call [guest.allowTracing] before it executes.
func (g guest) spawn(become func(*script.Script)) (pid int, err error) {
	values, err := g.run(func(s *script.Script) []script.Word {
		child := fork.Add(s, unix.CLONE_VFORK, nil, func(fork.Child) { become(s) })
		s.FailIfChildDid()
		return []script.Word{child.PID}
	})
	if err != nil {
		return 0, err
	} else if g.traces {
		err = g.seize(values[0])
	}
	return values[0], err
}

// becomeProgram starts the program as a native sandbox would.
func (g guest) becomeProgram(s *script.Script, job wire.EngineJob) {
	s.Call(fork.Doing("create the process group"), unix.SYS_SETPGID)
	agent.ShowRootAs(s, plan.UserID)
	s.Call(fork.Doing("set no_new_privs"), unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	s.Call(wire.StepChdir.Doing("chdir"), unix.SYS_CHDIR, job.Dir)
	file := steps.Find(s, job.Args, job.Env, job.Dir)
	if job.Pids > 0 {
		s.Call(fork.Doing("limit tasks"), unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, script.Struct{job.Pids, job.Pids})
	}
	for fd := range 3 {
		s.Call(fork.Doing("connect the streams"), unix.SYS_DUP3, firstStream+fd, fd)
	}
	s.Call(fork.Doing("unblock signals"), unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, script.Struct{0}, 0, script.SigsetBytes)
	// The verdict rests on Init, so whatever the program's own filter is, this one
	// refuses the calls that reach Init although it is another user's.
	s.Call(fork.Doing("load the filter that guards init"), unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, fork.SockFprog(seccomp.GVisorInitGuard()))
	g.allowTracing(s)
	if len(job.Filter) > 0 {
		fork.LoadFilter(s, seccomp.WithoutListener(job.Filter))
	}
	file.Execute(s)
}
