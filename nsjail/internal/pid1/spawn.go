package pid1

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// A launch is a program on its way to running, and then running.
type launch struct {
	*wire.Spawn
	// line is where it is reported on: the supervisor's own socket, but in a session.
	line *wire.Conn
	// mark is set for a command in a session. Such a one may lead a Unix session of
	// its own, and may inherit the shield from PID 1.
	mark            uint64
	leads, shielded bool

	path         string
	streams      [3]int
	terminal     *terminal
	bornInCgroup bool

	pid      int
	listener *os.File
}

func (l *launch) inSession() bool { return l.mark != 0 }

// isAbandoned reports whether the other end of the line has closed.
func (l *launch) isAbandoned() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(l.line.File.Fd()), Events: unix.POLLRDHUP}}, 0)
	return n > 0
}

// spawn forks the program, and closes the descriptors that came with it.
func (r *room) spawn(l *launch) (err error) {
	spawn := l.Spawn
	defer wire.CloseAll(append(append(spawn.Streams[:], spawn.CgroupDir, spawn.Control), spawn.CgroupJoins...)...)
	if spawn.Control != nil {
		l.Args = append(l.Args, strconv.Itoa(int(spawn.Control.Fd())))
	}
	if spawn.Terminal != nil {
		if l.terminal, err = openTerminal(spawn.Terminal, !l.leads); err != nil {
			return err
		}
	}
	for i, stream := range spawn.Streams {
		switch {
		case stream != nil:
			l.streams[i] = int(stream.Fd())
		case l.terminal != nil && spawn.Terminal.Serves[i]:
			l.streams[i] = int(l.terminal.slave.Fd())
		default:
			l.streams[i] = r.null
		}
	}
	if l.path, err = lookPath(spawn); err != nil {
		return wire.StepExec.Fail("execute", err)
	}

	// The child shares our descriptor table until it executes. That is how the
	// listener reaches us with no call that the filter would have to allow,
	// and why our own streams need putting back.
	defer func() {
		for target := range l.streams {
			_ = unix.Dup3(r.null, target, 0)
		}
	}()
	// Only the caller may enter the cgroup, so this thread takes back the file
	// system identity that it gave up to build the root. setreuid(-1, -1) changes
	// no id, but resets this thread's fsuid to its euid.
	_, _, _ = unix.RawSyscall(unix.SYS_SETREUID, ^uintptr(0), ^uintptr(0), 0)
	l.bornInCgroup = spawn.CgroupDir != nil
	err = r.fork(l)
	if failure, ok := errors.AsType[*wire.Failure](err); ok && failure.Step == wire.StepClone && l.bornInCgroup {
		l.bornInCgroup = false // containers refuse clone3
		err = r.fork(l)
	}
	return err
}

func (r *room) fork(l *launch) (err error) {
	checklist, listener := r.checklist(l)
	l.pid, err = checklist.Start(unix.CLONE_FILES)
	if listener >= 0 && checklist.Result(listener) > 0 {
		l.listener = os.NewFile(uintptr(checklist.Result(listener)), "seccomp listener")
	}
	if err != nil {
		wire.CloseAll(l.listener)
		l.listener = nil
	}
	return err
}

// shell runs a script that has no #! line, as it does for execvp.
const shell = "/bin/sh"

func isText(name string) bool {
	// The name is the program's to choose, and may be a pipe or a terminal.
	var stat unix.Stat_t
	if unix.Stat(name, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return false
	}
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	head := make([]byte, 128)
	n, err := unix.Pread(fd, head, 0)
	return err == nil && !slices.Contains(head[:n], 0)
}

func (l *launch) inDir(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return l.Dir + "/" + name
}

// lookPath finds the program on the PATH that it will run with.
func lookPath(spawn *wire.Spawn) (string, error) {
	name := spawn.Args[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	var folders string
	for _, variable := range spawn.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			folders = value
		}
	}
	missing := unix.ENOENT
	for folder := range strings.SplitSeq(folders, ":") {
		if !path.IsAbs(folder) {
			folder = path.Join(spawn.Dir, folder)
		}
		var stat unix.Stat_t
		if unix.Stat(folder+"/"+name, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if stat.Mode&0o111 != 0 {
			return folder + "/" + name, nil
		}
		missing = unix.EACCES
	}
	return "", missing
}

func (l *launch) reportStarted() error {
	started := &wire.Started{Listener: l.listener}
	if l.terminal != nil {
		started.Master = l.terminal.master
	}
	defer wire.CloseAll(started.Listener, started.Master)
	return l.line.Send(&wire.Report{Started: started})
}
