package gvisor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/engine"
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
	s.add("block SIGCHLD", unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, s.words(childSignal), 0, sigsetBytes)
	s.add("set the user", unix.SYS_SETRESUID, countedUser, -1, -1)
	_, err := g.run(s, streams...)
	return err
}

// spawn starts the program as a native sandbox would. Init's child borrows
// its memory and socket, and so carries on with the script, until it executes.
func (g guest) spawn(job engine.Job) (pid int64, err error) {
	// gVisor's files are ours, so the search can be made here.
	if err := unix.Chdir(string(job.Dir)); err != nil {
		return 0, os.NewSyscallError(engine.StepChdir, err)
	}
	name, err := lookPath(job)
	if err != nil {
		return 0, os.NewSyscallError(engine.StepExec, err)
	}
	execute := func(s *script, name string, args []string) (reply, error) {
		return g.run(s.add(engine.StepExec, unix.SYS_EXECVE, s.text(name), s.texts(args), s.texts(engine.Strings(job.Env))))
	}
	args := engine.Strings(job.Args)
	r, err := execute(g.checklist(job), name, args)
	if errors.Is(err, unix.ENOEXEC) && isText(name) { // a script with no #! line
		r, err = execute(new(script), "/bin/sh", append([]string{"/bin/sh", name}, args[1:]...))
	}
	if err == nil && g.traces {
		err = g.seize(r.Result)
	}
	return r.Result, err
}

func (g guest) checklist(job engine.Job) *script {
	s := new(script)
	s.add("fork", unix.SYS_CLONE, unix.CLONE_VM|unix.CLONE_VFORK|int64(unix.SIGCHLD))
	s.add("create the process group", unix.SYS_SETPGID)
	s.add("set the user", unix.SYS_SETRESUID, 0, 0, 0)
	s.add("create the user namespace", unix.SYS_UNSHARE, unix.CLONE_NEWUSER)
	for _, idMap := range []string{"/proc/self/uid_map", "/proc/self/gid_map"} {
		const step = "map the user and group"
		s.add(step, unix.SYS_CLOSE, 0) // so that the map's descriptor is known
		s.add(step, unix.SYS_OPENAT, unix.AT_FDCWD, s.text(idMap), unix.O_WRONLY)
		s.add(step, unix.SYS_WRITE, 0, s.text(programMap), int64(len(programMap)))
	}
	for capability := range int64(unix.CAP_AUDIT_READ + 1) {
		s.add("empty the bounding set", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
	}
	s.add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	s.add(engine.StepChdir, unix.SYS_CHDIR, s.text(string(job.Dir)))
	if job.Pids > 0 {
		s.add("limit tasks", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, s.words(int64(job.Pids), int64(job.Pids)))
	}
	for fd := range int64(3) {
		s.add("connect the streams", unix.SYS_DUP3, firstStream+fd, fd)
	}
	s.add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, s.words(0), 0, sigsetBytes)
	if g.traces {
		addStatFix(s)
	}
	if len(job.Filter) > 0 {
		program := s.words(int64(len(job.Filter)/unix.SizeofSockFilter), s.put(withoutListener(job.Filter)))
		s.add("load the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, program)
	}
	return s
}

// withoutListener replaces the actions that gVisor lacks in a filter.
func withoutListener(filter []byte) []byte {
	filter = slices.Clone(filter)
	for instruction := range slices.Chunk(filter, unix.SizeofSockFilter) {
		if binary.LittleEndian.Uint16(instruction) != unix.BPF_RET|unix.BPF_K {
			continue
		}
		switch action := instruction[4:]; binary.LittleEndian.Uint32(action) {
		case unix.SECCOMP_RET_USER_NOTIF:
			binary.LittleEndian.PutUint32(action, unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM))
		case unix.SECCOMP_RET_LOG:
			binary.LittleEndian.PutUint32(action, unix.SECCOMP_RET_ALLOW)
		}
	}
	return filter
}

func lookPath(job engine.Job) (string, error) {
	if bytes.Contains(job.Args[0], []byte("/")) {
		return string(job.Args[0]), nil
	}
	missing := unix.ENOENT
	for _, name := range job.Candidates() {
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
