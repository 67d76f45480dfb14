package pid1

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// start forks the program, closes the descriptors that came with it, and reports Started.
func (s *sandbox) start(c *command) error {
	listener, err := s.spawn(c)
	wire.CloseAll(append(append(c.Streams[:], c.CgroupDir, c.Control), c.CgroupJoins...)...)
	started := &wire.Started{Listener: listener}
	defer func() { wire.CloseAll(started.Listener, started.Master) }()
	if err != nil {
		return err
	}
	c.began, s.running = time.Now(), append(s.running, c)
	s.rearmWatch()
	if c.terminal != nil {
		started.Master = c.terminal.master
	}
	_ = c.conn.Send(&wire.Report{Started: started}) // the loop sees a socket that has closed
	return nil
}

func (s *sandbox) spawn(c *command) (listener *os.File, err error) {
	if c.Control != nil {
		c.Args = append(c.Args, strconv.Itoa(int(c.Control.Fd())))
	}
	if c.Terminal != nil {
		if c.terminal, err = openTerminal(c.Terminal, !c.leader); err != nil {
			return nil, err
		}
	}
	for i, stream := range c.Streams {
		switch {
		case stream != nil:
			c.streams[i] = int(stream.Fd())
		case c.terminal != nil && c.Terminal.Serves[i]:
			c.streams[i] = int(c.terminal.slave.Fd())
		default:
			c.streams[i] = s.null
		}
	}
	if c.path, err = LookPath(c.Args[0], c.Env, c.Dir); err != nil {
		return nil, wire.StepExec.Fail("execute", err)
	}
	// The child shares our descriptor table until it executes. That is how the
	// listener reaches us with no call that the filter would have to allow,
	// and why our own streams need putting back.
	defer func() {
		for target := range c.streams {
			_ = unix.Dup3(s.null, target, 0)
		}
	}()
	// Only the caller may enter the cgroup, so this thread takes back the file
	// system identity that it gave up to build the root. setreuid(-1, -1) changes
	// no id, but resets this thread's fsuid to its euid.
	_, _, _ = unix.RawSyscall(unix.SYS_SETREUID, ^uintptr(0), ^uintptr(0), 0)
	listener, err = s.fork(c, c.CgroupDir)
	if failure, ok := errors.AsType[*wire.Failure](err); ok && failure.Step == wire.StepClone && c.CgroupDir != nil {
		return s.fork(c, nil) // containers refuse clone3
	}
	return listener, err
}

// fork has the child born in cgroup, if that is set.
func (s *sandbox) fork(c *command, cgroup *os.File) (listener *os.File, err error) {
	list, position := s.checklist(c, cgroup)
	c.pid, err = list.Start(unix.CLONE_FILES)
	if position >= 0 && list.Result(position) > 0 {
		listener = os.NewFile(uintptr(list.Result(position)), "seccomp listener")
	}
	return listener, err
}

// Candidates lists the files that a program's name may mean, in order: those on
// the PATH in env, whose relative entries lie in dir.
func Candidates(name string, env []string, dir string) (files []string) {
	if strings.Contains(name, "/") {
		return []string{name}
	}
	var folders string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			folders = value
		}
	}
	for folder := range strings.SplitSeq(folders, ":") {
		if !path.IsAbs(folder) {
			folder = path.Join(dir, folder)
		}
		files = append(files, folder+"/"+name)
	}
	return files
}

// LookPath picks the first of the [Candidates] that is executable, as execvp(3) does.
func LookPath(name string, env []string, dir string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil // execve will say what is wrong with it
	}
	errno := unix.ENOENT
	for _, file := range Candidates(name, env, dir) {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			if info.Mode()&0o111 != 0 {
				return file, nil
			}
			errno = unix.EACCES
		}
	}
	return "", errno
}

// ShellCommand is what to execute if execve refuses a file with ENOEXEC: a script
// with no #! line is for the shell. It is nil unless the file is text.
func ShellCommand(file string, args []string, dir string) []string {
	name := file
	if !path.IsAbs(name) {
		name = dir + "/" + name
	}
	// A session's other commands may make it a pipe or a terminal, to block PID 1.
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	head := make([]byte, 128)
	if n, err := unix.Pread(fd, head, 0); err != nil || slices.Contains(head[:n], 0) {
		return nil
	}
	return append([]string{"/bin/sh", file}, args[1:]...)
}
