// Package gvisor runs a program under runsc, inside a sandbox's room.
//
//	PID 1
//	 └ Monitor     speaks to the supervisor, and passes on signals
//	    └ Launch   root of a nested user namespace; writes the bundle, becomes runsc
//	       └ Init  PID 1 of gVisor's kernel
//	          └ the program
//
// Init's stdin is a socket to Monitor, over which it gets the program's
// streams. So what runsc prints never mixes with them. All of this lives in
// the room's namespaces and cgroup, and ends with them.
package gvisor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/engine"
	"github.com/jail/jail/nsjail"
)

// The names of jailctl's jobs that must call Launch and Init.
const (
	LaunchJob = "gvisor-launch"
	InitJob   = "gvisor-init"
)

// An order is Monitor's first message to Init. Each later one is a signal.
type order struct {
	engine.Job
	// Offset is where stdin stands, or -1. gVisor keeps a file's offset to itself.
	Offset int64
}

// An event is a message from Init.
type event struct {
	engine.Report
	Stopped bool
	Offset  int64
}

const (
	// maxEventBytes bounds all that Init may say, and maxLogBytes what is kept of runsc's output.
	maxEventBytes = 1 << 20
	maxLogBytes   = 4 << 10
	// lastWords is how long a failing runsc has to say why.
	lastWords = 2 * time.Second
)

// Monitor runs the supervisor's job. It leaves runsc running: PID 1 ends that.
func Monitor(args []string) error {
	supervisor, job, err := engine.Accept(args)
	if err != nil {
		return err
	}
	last, err := follow(supervisor, job)
	if err != nil {
		last = engine.Report{Failure: "--isolation gvisor: " + err.Error()}
	}
	return supervisor.Report(last)
}

// follow starts the program, and returns its last report.
func follow(supervisor engine.Conn, job engine.Job) (last engine.Report, err error) {
	socket, log, err := startRunsc(job.Mounts)
	if err != nil {
		return last, err
	}
	signals := make(chan os.Signal, 16)
	signal.Notify(signals)
	guest := engine.NewConn(socket)
	guest.Reset(io.LimitReader(socket, maxEventBytes))
	offset, err := passStreams(socket)
	if err != nil {
		return last, fmt.Errorf("pass the streams: %w", err)
	}
	go func() {
		_ = guest.Send(order{job, offset}) // a failure shows below
		for number := range signals {
			if number != unix.SIGURG && number != unix.SIGCHLD && number != unix.SIGPIPE {
				_ = guest.Send(number)
			}
		}
	}()
	for started := false; ; {
		var e event
		switch err := guest.Receive(&e); {
		case err != nil:
			return last, log.explain()
		case e.Stopped:
			_ = unix.Kill(os.Getpid(), unix.SIGSTOP) // which PID 1 takes for the program's stop
		case e.Started && !started:
			started = true
			_ = supervisor.Report(engine.Report{Started: true})
		default:
			if offset >= 0 && e.Ended {
				_, _ = unix.Seek(0, e.Offset, io.SeekStart)
			}
			return e.Report, nil
		}
	}
}

func startRunsc(mounts []string) (socket *os.File, log runscLog, err error) {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs := os.NewFile(uintptr(sockets[1]), "monitor")
	defer theirs.Close()
	output, input, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer input.Close()
	launch := exec.Command(engine.Program, append([]string{"internal", nsjail.Version, LaunchJob}, mounts...)...)
	launch.Stdin, launch.Stdout, launch.Stderr = theirs, input, input
	// runsc must be root somewhere. Nested, it cannot undo the room's mounts.
	launch.SysProcAttr = &syscall.SysProcAttr{
		Setsid:      true,
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := launch.Start(); err != nil {
		return nil, nil, fmt.Errorf("create a nested user namespace for runsc: %w; jailctl doctor shows what this host offers", err)
	}
	log = make(runscLog, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(output, maxLogBytes))
		log <- string(text)
		_, _ = io.Copy(io.Discard, output)
	}()
	return os.NewFile(uintptr(sockets[0]), "init"), log, nil
}

// A runscLog yields the start of what runsc printed.
type runscLog chan string

func (l runscLog) explain() error {
	var text string
	select {
	case text = <-l:
	case <-time.After(lastWords):
	}
	return errors.New("runsc ended before the program did: " + cmp.Or(strings.Join(strings.Fields(text), " "), "it gave no reason"))
}

// passStreams sends Init the three streams and lets go of them, but for a
// stdin that has an offset, which it returns.
func passStreams(socket *os.File) (offset int64, err error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return 0, err
	}
	defer null.Close()
	streams := make([]int, 3)
	for fd := range streams {
		// gVisor makes a stream non-blocking, which must not reach the caller's description of it.
		mode := unix.O_WRONLY
		if fd == 0 {
			mode = unix.O_RDONLY
		}
		letOthersReopen(fd, mode)
		if streams[fd], err = unix.Open("/proc/self/fd/"+strconv.Itoa(fd), mode|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0); err != nil {
			return 0, err
		}
		defer unix.Close(streams[fd])
		_ = unix.SetNonblock(streams[fd], false)
	}
	if offset, err = unix.Seek(0, 0, io.SeekCurrent); err != nil {
		offset = -1
	}
	for fd := range streams {
		if fd > 0 || offset < 0 {
			_ = unix.Dup3(int(null.Fd()), fd, 0)
		}
	}
	if err := unix.Sendmsg(int(socket.Fd()), []byte{0}, unix.UnixRights(streams...), nil, unix.MSG_NOSIGNAL); err != unix.EPIPE {
		return offset, err
	}
	return offset, nil // runsc has gone, and its log says why
}

// letOthersReopen makes /dev/stdout and the like work: gVisor takes a stream's
// owner for another user. Only a process that holds a pipe can reach it, and
// the terminal is the room's own.
func letOthersReopen(fd, mode int) {
	var stat unix.Stat_t
	if _, err := unix.IoctlGetTermios(fd, unix.TCGETS); unix.Fstat(fd, &stat) != nil || err != nil && stat.Mode&unix.S_IFMT != unix.S_IFIFO {
		return
	}
	right := uint32(unix.S_IWOTH)
	if mode == unix.O_RDONLY {
		right = unix.S_IROTH
	}
	_ = unix.Fchmod(fd, stat.Mode&0o777|right)
}
