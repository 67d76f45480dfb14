package pid1

import (
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A launch is a program on its way to running, and then running.
type launch struct {
	*wire.Spawn
	path         string
	streams      [3]int
	terminal     *terminal
	bornInCgroup bool
	listen       bool

	// ownTasks are PID 1's threads at the fork: any more take from the program's limit.
	ownTasks int
	pid      int
	listener *os.File
}

// spawn forks the program, and closes the descriptors that came with it.
func (r *room) spawn(spawn *wire.Spawn) (l *launch, err error) {
	defer wire.CloseAll(append(append(spawn.Streams[:], spawn.CgroupDir, spawn.Control), spawn.CgroupJoins...)...)
	l = &launch{Spawn: spawn, bornInCgroup: spawn.CgroupDir != nil, listen: true}
	if spawn.Control != nil {
		l.Args = append(l.Args, strconv.Itoa(int(spawn.Control.Fd())))
	}
	if spawn.Terminal != nil {
		if l.terminal, err = openTerminal(spawn.Terminal, r.resident.lendsSession()); err != nil {
			return nil, err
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
		return l, os.NewSyscallError(fork.StepExec, err)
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
	// system identity that it gave up to build the root.
	_, _, _ = unix.RawSyscall(unix.SYS_SETREUID, ^uintptr(0), ^uintptr(0), 0)
	for {
		if err = r.fork(l); err == nil || !l.fallBack(err) {
			return l, err
		}
	}
}

func (r *room) fork(l *launch) (err error) {
	checklist, listener := r.checklist(l)
	if l.bornInCgroup {
		l.pid, err = checklist.StartInCgroup(unix.CLONE_FILES, int(l.CgroupDir.Fd()))
	} else {
		l.pid, err = checklist.Start(unix.CLONE_FILES)
	}
	if listener >= 0 && checklist.Result(listener) > 0 {
		l.listener = os.NewFile(uintptr(checklist.Result(listener)), "seccomp listener")
	}
	if err != nil {
		wire.CloseAll(l.listener)
		l.listener = nil
	}
	return err
}

// fallBack changes the launch to get round err with no loss of confinement,
// and reports whether it could.
func (l *launch) fallBack(err error) bool {
	step, ok := errors.AsType[*os.SyscallError](err)
	switch {
	case !ok:
		return false
	case step.Syscall == fork.StepClone && l.bornInCgroup: // containers refuse clone3
		l.bornInCgroup = false
	case step.Syscall == fork.StepSeccomp && step.Err == unix.EBUSY && l.listen: // an outer sandbox has the one listener
		l.listen = false
	case step.Syscall == fork.StepExec && step.Err == unix.ENOEXEC && l.path != shell && isText(l.inDir(l.path)):
		l.path, l.Args = shell, append([]string{shell, l.path}, l.Args[1:]...)
	default:
		return false
	}
	return true
}

// shell runs a script that has no #! line, as it does for execvp.
const shell = "/bin/sh"

func isText(name string) bool {
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 128)
	n, _ := file.Read(head)
	return !strings.Contains(string(head[:n]), "\x00")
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

func (l *launch) reportStarted(supervisor *wire.Conn) error {
	started := &wire.Started{Listener: l.listener}
	if l.terminal != nil {
		started.Master = l.terminal.master
	}
	defer wire.CloseAll(started.Listener, started.Master)
	return supervisor.Send(&wire.Report{Started: started})
}
