package gvisor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/engine"
)

// programID is the program's user and group. runsc shows the room's files as
// root's, so the program gets a user namespace in which that owner is this.
const programID = "1000"

// Users in gVisor's kernel that the program's namespace does not map.
const (
	initUser    = 1
	countedUser = 2
)

// A call is one system call between fork and exec. os/exec cannot load a filter there.
type call struct {
	step string
	trap uintptr
	args [4]uintptr
}

// A script is calls, with the memory that they point at.
type script struct {
	calls []call
	held  []unsafe.Pointer
}

func (s *script) add(step string, trap uintptr, args ...uintptr) {
	c := call{step: step, trap: trap}
	copy(c.args[:], args)
	s.calls = append(s.calls, c)
}

// hold keeps memory alive and, since that makes it escape to the heap, in place.
func hold[T any](s *script, p *T) uintptr {
	s.held = append(s.held, unsafe.Pointer(p))
	return uintptr(unsafe.Pointer(p))
}

func (s *script) text(text string) uintptr { return hold(s, &[]byte(text + "\x00")[0]) }

func (s *script) texts(words []string) uintptr {
	pointers := make([]uintptr, len(words)+1)
	for i, word := range words {
		pointers[i] = s.text(word)
	}
	return hold(s, &pointers[0])
}

func (s *script) limit(resource uintptr, soft, hard uint64) {
	s.add("set a resource limit", unix.SYS_PRLIMIT64, 0, resource, hold(s, &unix.Rlimit{Cur: soft, Max: hard}))
}

// spawn starts the program as a native sandbox would.
func spawn(job engine.Job, streams []int) (pid int, failure *engine.Report) {
	fail := func(step string, err error) (int, *engine.Report) {
		report := engine.Failed(step, err)
		return 0, &report
	}
	if err := unix.Chdir(string(job.Dir)); err != nil {
		return fail(engine.StepChdir, err)
	}
	name, err := lookPath(job)
	if err != nil {
		return fail(engine.StepExec, err)
	}
	args := engine.Strings(job.Args)
	pid, step, err := prepare(job, streams, name, args).start()
	if err == unix.ENOEXEC && isText(name) { // a script with no #! line
		pid, step, err = prepare(job, streams, "/bin/sh", append([]string{"/bin/sh", name}, args[1:]...)).start()
	}
	switch {
	case err == nil:
		return pid, nil
	case step == engine.StepExec:
		return fail(step, err)
	}
	return fail(engine.StepOther, fmt.Errorf("--isolation gvisor: %s: %w", step, err))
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
	return !strings.Contains(string(head), "\x00")
}

func prepare(job engine.Job, streams []int, name string, args []string) *script {
	s := new(script)
	s.add("create the process group", unix.SYS_SETPGID)
	s.add("set the user", unix.SYS_SETRESUID, 0, 0, 0)
	s.add("create the user namespace", unix.SYS_UNSHARE, unix.CLONE_NEWUSER)
	for _, idMap := range []string{"/proc/self/uid_map", "/proc/self/gid_map"} {
		const step, line = "map the user and group", programID + " 0 1"
		s.add(step, unix.SYS_CLOSE, 0) // so that the map's descriptor is known
		s.add(step, unix.SYS_OPENAT, 0, s.text(idMap), unix.O_WRONLY)
		s.add(step, unix.SYS_WRITE, 0, s.text(line), uintptr(len(line)))
	}
	for capability := range uintptr(unix.CAP_AUDIT_READ + 1) {
		s.add("empty the bounding set", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
	}
	s.add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	s.limit(unix.RLIMIT_NOFILE, min(job.OpenFiles, files.Max), files.Max)
	if job.Pids > 0 {
		tasks := uint64(job.Pids)
		s.limit(unix.RLIMIT_NPROC, tasks, tasks)
	}
	for target, fd := range streams {
		s.add("connect the streams", unix.SYS_DUP3, uintptr(fd), uintptr(target))
	}
	const sigsetBytes = 8
	s.add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, hold(s, new(uint64)), 0, sigsetBytes)
	if filter := withoutListener(job.Filter); len(filter) > 0 {
		program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		s.add("load the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, hold(s, program))
	}
	s.add(engine.StepExec, unix.SYS_EXECVE, s.text(name), s.texts(args), s.texts(engine.Strings(job.Env)))
	return s
}

// withoutListener decodes a filter, and replaces the actions that gVisor lacks.
func withoutListener(program []byte) []unix.SockFilter {
	var filter []unix.SockFilter
	for raw := range slices.Chunk(program, unix.SizeofSockFilter) {
		instruction := unix.SockFilter{Code: binary.NativeEndian.Uint16(raw), Jt: raw[2], Jf: raw[3], K: binary.NativeEndian.Uint32(raw[4:])}
		if instruction.Code == unix.BPF_RET|unix.BPF_K {
			switch instruction.K {
			case unix.SECCOMP_RET_USER_NOTIF:
				instruction.K = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
			case unix.SECCOMP_RET_LOG:
				instruction.K = unix.SECCOMP_RET_ALLOW
			}
		}
		filter = append(filter, instruction)
	}
	return filter
}

// start forks a child that makes the calls, and returns the step that failed if one did.
func (s *script) start() (pid int, step string, err error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return 0, "create a pipe", err
	}
	failures := os.NewFile(uintptr(pipe[0]), "failures")
	defer failures.Close()

	// No handler may run in the child, which has no runtime.
	runtime.LockOSThread()
	var all, before unix.Sigset_t
	all.Val[0] = ^all.Val[0]
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before)
	// gVisor counts tasks by the real user at their ancestor's birth, so the
	// program is born to one that has none of Init's threads.
	setRealUser(countedUser)
	child, errno := fork(s.calls, uintptr(pipe[1]))
	setRealUser(initUser)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	runtime.UnlockOSThread()
	runtime.KeepAlive(s)
	unix.Close(pipe[1])
	if errno != 0 {
		return 0, "fork", errno
	}
	var failure [8]byte
	if _, err := io.ReadFull(failures, failure[:]); err != nil {
		return int(child), "", nil //nolint:nilerr // exec closed the pipe
	}
	_, _ = unix.Wait4(int(child), nil, 0, nil)
	return 0, s.calls[binary.NativeEndian.Uint32(failure[:])].step, unix.Errno(binary.NativeEndian.Uint32(failure[4:]))
}

// setRealUser changes this thread alone.
func setRealUser(uid uintptr) { _, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, uid, initUser, initUser) }

// fork returns only in the parent. The child must not grow its stack or allocate.
//
//go:nosplit
//go:norace
//go:nocheckptr
func fork(calls []call, failures uintptr) (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		return pid, errno
	}
	for i := range calls {
		c := &calls[i]
		if _, _, errno = syscall.RawSyscall6(c.trap, c.args[0], c.args[1], c.args[2], c.args[3], 0, 0); errno != 0 {
			failure := [2]uint32{uint32(i), uint32(errno)}
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, failures, uintptr(unsafe.Pointer(&failure)), 8, 0, 0, 0)
			break
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 125, 0, 0, 0, 0, 0)
	}
}
