package gvisor

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// Users in gVisor's kernel. runsc shows the room's files as root's, so the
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
func (g guest) prepare(streams []int, offset int64) error {
	s := new(script)
	control := int64(unix.CmsgSpace(4 * len(streams)))
	message := s.words(0, 0, s.words(s.words(0), 1), 1, s.put(make([]byte, control)), control, 0)
	s.add("receive the streams", unix.SYS_RECVMSG, channelFD, message, unix.MSG_CMSG_CLOEXEC)
	if offset > 0 {
		s.add("find stdin's place", unix.SYS_LSEEK, firstStream, offset, io.SeekStart)
	}
	// gVisor's /dev is memory outside --disk, and would be the program's own.
	s.add("close /dev to new files", unix.SYS_FCHOWNAT, unix.AT_FDCWD, s.text("/dev"), initUser, -1)
	// These are runsc's, and a program could try to reopen them through /proc/1/fd.
	for fd := range int64(firstStream) {
		s.add("close runsc's streams", unix.SYS_CLOSE, fd)
	}
	// gVisor, unlike Linux, lets a signal's default action end its PID 1.
	s.add("block signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, s.words(allSignals), 0, sigsetBytes)
	addLeaveRoot(s)
	_, err := g.run(s, streams...)
	return err
}

// addLeaveRoot changes Init's user and keeps its capabilities. It must start as
// root, since later releases of runsc give no other user the bundle's capabilities.
func addLeaveRoot(s *script) {
	const step = "set init's user"
	var mask uint32
	for _, capability := range initCapabilities {
		mask |= 1 << capability
	}
	s.add(step, unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1)
	s.add(step, unix.SYS_SETRESUID, countedUser, initUser, initUser)
	s.add(step, unix.SYS_CAPSET,
		s.put(unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), s.put([2]unix.CapUserData{{Effective: mask, Permitted: mask}}))
}

// countCapabilities returns how many this gVisor knows. It refuses the first number past them.
func (g guest) countCapabilities() (int64, error) {
	const most = 64
	s := new(script)
	for capability := range int64(most) {
		s.add("count the capabilities", unix.SYS_PRCTL, unix.PR_CAPBSET_READ, capability)
	}
	r, err := g.run(s)
	if count := s.succeeded(r); errors.Is(err, unix.EINVAL) && count > 0 && count < most {
		return count, nil
	}
	return most, err
}

// exists reports whether gVisor has a file of its own.
func (g guest) exists(name string) bool {
	s := new(script)
	_, err := g.run(s.add("look for "+name, unix.SYS_NEWFSTATAT, unix.AT_FDCWD, s.text(name), outputAddress))
	return err == nil
}

// spawn starts the program as a native sandbox would. Init's child borrows
// its memory and socket, and so carries on with the script, until it executes.
func (g guest) spawn(job wire.EngineJob) (pid int64, err error) {
	// gVisor's files are ours, so the search can be made here.
	if err := unix.Chdir(job.Dir); err != nil {
		return 0, wire.StepChdir.Wrap(err)
	}
	name, err := lookPath(job)
	if err != nil {
		return 0, wire.StepExec.Wrap(err)
	}
	checklist, err := g.checklist(job)
	if err != nil {
		return 0, err
	}
	execute := func(s *script, name string, args []string) (reply, error) {
		return g.run(s.addStep(wire.StepExec, "exec", unix.SYS_EXECVE, s.text(name), s.texts(args), s.texts(job.Env)))
	}
	args := job.Args
	r, err := execute(checklist, name, args)
	if errors.Is(err, unix.ENOEXEC) && isText(name) { // a script with no #! line
		r, err = execute(new(script), "/bin/sh", append([]string{"/bin/sh", name}, args[1:]...))
	}
	if err == nil && g.traces {
		err = g.seize(r.Result)
	}
	return r.Result, err
}

func (g guest) checklist(job wire.EngineJob) (*script, error) {
	capabilities, err := g.countCapabilities()
	if err != nil {
		return nil, err
	}
	s := new(script)
	s.add("fork", unix.SYS_CLONE, unix.CLONE_VM|unix.CLONE_VFORK|int64(unix.SIGCHLD))
	s.add("create the process group", unix.SYS_SETPGID)
	s.add("set the user", unix.SYS_SETRESUID, 0, 0, 0)
	s.add("create the user namespace", unix.SYS_UNSHARE, unix.CLONE_NEWUSER)
	write := func(name, text string) {
		const step, fd = "map the user and group", 0 // the lowest that is free
		s.add(step, unix.SYS_OPENAT, unix.AT_FDCWD, s.text(name), unix.O_WRONLY)
		s.add(step, unix.SYS_WRITE, fd, s.text(text), int64(len(text)))
		s.add(step, unix.SYS_CLOSE, fd)
	}
	// Where this file exists, gid_map is refused until it says so; see user_namespaces(7).
	if setgroups := "/proc/self/setgroups"; g.exists(setgroups) {
		write(setgroups, "deny")
	}
	write("/proc/self/uid_map", programMap)
	write("/proc/self/gid_map", programMap)
	// The change of user made the memory that we share with Init undumpable. That
	// gives the files in /proc/1 to root, who is the program.
	s.add("give init its files in /proc", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
	for capability := range capabilities {
		s.add("empty the bounding set", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
	}
	s.add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	s.addStep(wire.StepChdir, "chdir", unix.SYS_CHDIR, s.text(job.Dir))
	if job.Pids > 0 {
		s.add("limit tasks", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, s.words(int64(job.Pids), int64(job.Pids)))
	}
	for fd := range int64(3) {
		s.add("connect the streams", unix.SYS_DUP3, firstStream+fd, fd)
	}
	s.add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, s.words(0), 0, sigsetBytes)
	addInitGuard(s)
	if g.traces {
		addStatFix(s)
	}
	if len(job.Filter) > 0 {
		s.loadFilter("load the seccomp filter", seccomp.WithoutListener(job.Filter))
	}
	return s, nil
}

func lookPath(job wire.EngineJob) (string, error) {
	if strings.Contains(job.Args[0], "/") {
		return job.Args[0], nil
	}
	missing := unix.ENOENT
	for _, name := range engine.Candidates(job) {
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
			if missing = unix.EACCES; info.Mode()&0o111 != 0 {
				return name, nil
			}
		}
	}
	return "", missing
}

func isText(name string) bool {
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 128))
	return !bytes.Contains(head, []byte{0})
}
