package gvisor

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// Users in gVisor's kernel. runsc shows the sandbox's files as root's, so the
// program is root there, in a user namespace that calls that user 1000.
const (
	programMap = "1000 0 1"
	// initUser keeps the program from signalling or tracing Init.
	initUser = 1
	// countedUser keeps Init out of the program's count of tasks, which gVisor
	// makes by the real user that an ancestor was born to.
	countedUser = 2
)

const (
	// firstStream is the lowest descriptor that is free in Init.
	firstStream = 3
	sigsetBytes = 8
	childSignal = 1 << (unix.SIGCHLD - 1)
	allSignals  = -1
)

// prepare gives Init the streams, and what it needs to watch a child.
func (g guest) prepare(streams []int, offset int) error {
	s := newScript()
	control := unix.CmsgSpace(4 * len(streams))
	iovec := fork.Struct{new(byte), 1}
	message := fork.Struct{0, 0, iovec, 1, make([]byte, control), control, 0} // struct msghdr
	s.Add("receive the streams", unix.SYS_RECVMSG, channelFD, message, unix.MSG_CMSG_CLOEXEC)
	if offset > 0 {
		s.Add("find stdin's place", unix.SYS_LSEEK, firstStream, offset, io.SeekStart)
	}
	// gVisor's /dev is memory outside --disk, and would be the program's own.
	s.Add("close /dev to new files", unix.SYS_FCHOWNAT, unix.AT_FDCWD, "/dev", initUser, -1)
	// These are runsc's, and a program could try to reopen them through /proc/1/fd.
	for fd := range firstStream {
		s.Add("close runsc's streams", unix.SYS_CLOSE, fd)
	}
	// gVisor, unlike Linux, lets a signal's default action end its PID 1.
	s.Add("block signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, fork.Struct{allSignals}, 0, sigsetBytes)

	// Init changes its user and keeps its capabilities. It must start as root, since
	// later releases of runsc give no other user the bundle's capabilities.
	var mask uint32
	for _, capability := range initCapabilities {
		mask |= 1 << capability
	}
	s.Add("set init's user", unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1)
	s.Add("set init's user", unix.SYS_SETRESUID, countedUser, initUser, initUser)
	s.Add("set init's user", unix.SYS_CAPSET,
		&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &[2]unix.CapUserData{{Effective: mask, Permitted: mask}})
	_, err := g.run(s, streams...)
	return err
}

// countCapabilities returns how many this gVisor knows. It refuses the first number past them.
func (g guest) countCapabilities() (int, error) {
	const most = 64
	s := newScript()
	for capability := range most {
		s.Add("count the capabilities", unix.SYS_PRCTL, unix.PR_CAPBSET_READ, capability)
	}
	r, err := g.run(s)
	if errors.Is(err, unix.EINVAL) && r.succeeded > 0 && r.succeeded < most {
		return r.succeeded, nil
	}
	return most, err
}

// spawn starts the program as a native sandbox would. Init's child borrows
// its memory and socket, and so carries on with the script, until it executes.
func (g guest) spawn(job wire.EngineJob) (pid int, err error) {
	// gVisor's files are ours, so the search can be made here.
	if err := unix.Chdir(job.Dir); err != nil {
		return 0, wire.StepChdir.Wrap(err)
	}
	name, err := pid1.LookPath(job.Args[0], job.Env, ".")
	if err != nil {
		return 0, wire.StepExec.Wrap(err)
	}
	s, err := g.checklist(job)
	if err != nil {
		return 0, err
	}
	s.Exec(name, job.Args, job.Env)
	r, err := g.run(s)
	if errors.Is(err, unix.ENOEXEC) {
		if shell := pid1.ShellCommand(name, job.Args, "."); shell != nil {
			s = newScript()
			s.Exec(shell[0], shell, job.Env)
			r, err = g.run(s)
		}
	}
	if err == nil && g.traces {
		err = g.seize(r.result)
	}
	return r.result, err
}

func (g guest) checklist(job wire.EngineJob) (*script, error) {
	capabilities, err := g.countCapabilities()
	if err != nil {
		return nil, err
	}
	s := newScript()
	s.Add("fork", unix.SYS_CLONE, unix.CLONE_VM|unix.CLONE_VFORK|int(unix.SIGCHLD))
	s.Add("create the process group", unix.SYS_SETPGID)
	s.Add("set the user", unix.SYS_SETRESUID, 0, 0, 0)
	s.Add("create the user namespace", unix.SYS_UNSHARE, unix.CLONE_NEWUSER)
	write := func(name, text string) { s.writeFile("map the user and group", name, []byte(text), 0, 0) }
	// Where this file exists, gid_map is refused until it says so; see user_namespaces(7).
	const setgroups = "/proc/self/setgroups"
	if _, err := g.call("look for "+setgroups, unix.SYS_NEWFSTATAT, unix.AT_FDCWD, setgroups, outputAddress); err == nil {
		write(setgroups, "deny")
	}
	write("/proc/self/uid_map", programMap)
	write("/proc/self/gid_map", programMap)
	// The change of user made the memory that we share with Init undumpable. That
	// gives the files in /proc/1 to root, who is the program.
	s.Add("give init its files in /proc", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
	for capability := range capabilities {
		s.Add("empty the bounding set", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
	}
	s.Add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	s.AddStep(wire.StepChdir, "chdir", unix.SYS_CHDIR, job.Dir)
	if job.Pids > 0 {
		s.Add("limit tasks", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, fork.Struct{job.Pids, job.Pids})
	}
	for fd := range 3 {
		s.Add("connect the streams", unix.SYS_DUP3, firstStream+fd, fd)
	}
	s.Add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, fork.Struct{0}, 0, sigsetBytes)
	// The verdict rests on Init, so whatever the program's own filter is, this one
	// refuses the calls that reach Init although it is another user's.
	s.Add("load the filter that guards init", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, fork.SockFprog(seccomp.GVisorInitGuard()))
	if g.traces {
		addStatFix(s)
	}
	if len(job.Filter) > 0 {
		s.LoadFilter(seccomp.WithoutListener(job.Filter), 0)
	}
	return s, nil
}
