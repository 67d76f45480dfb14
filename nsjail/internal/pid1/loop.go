package pid1

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// serve starts the program or the session, and then loops. Any error ends the sandbox.
func (s *sandbox) serve() (err error) {
	var request wire.Request
	if err := s.supervisor.Receive(&request); err != nil || request.Spawn == nil {
		return fmt.Errorf("receive the command: %w", err)
	}
	if err := s.reserveThreads(); err != nil {
		return err
	}
	s.cutLog, s.rearm = request.Spawn.CutLog, make(chan struct{}, 1)
	if s.childEvent, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return os.NewSyscallError("create an eventfd", err)
	}
	if request.Spawn.Resident {
		err = s.startSession(request.Spawn)
	} else {
		err = s.start(&command{Spawn: request.Spawn, conn: s.supervisor})
	}
	if err != nil {
		return err
	}
	go s.watchChildren()
	for err == nil {
		err = s.turn()
	}
	if err == errEnded {
		return nil
	}
	s.abort()
	return err
}

// watchChildren replaces a signalfd, which would need SIGCHLD blocked on
// threads where the runtime unblocks it.
func (s *sandbox) watchChildren() {
	for {
		err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT|unix.WALL, nil)
		if err != unix.ECHILD {
			_, _ = unix.Write(s.childEvent, []byte{1, 0, 0, 0, 0, 0, 0, 0})
		}
		<-s.rearm
	}
}

func (s *sandbox) rearmWatch() {
	select {
	case s.rearm <- struct{}{}:
	default:
	}
}

// turn waits for something to happen, and deals with it.
func (s *sandbox) turn() (err error) {
	const children, supervisor = 0, 1
	polled := []unix.PollFd{{Fd: int32(s.childEvent), Events: unix.POLLIN}, {Fd: SocketFD, Events: unix.POLLIN}}
	if s.session {
		polled, err = s.pollWithCommands(polled)
	} else {
		_, err = unix.Poll(polled, int(wire.Tick.Milliseconds()))
	}
	if err != nil && err != unix.EINTR {
		return os.NewSyscallError("wait in PID 1", err)
	}
	if polled[children].Revents != 0 {
		if err := s.reap(); err != nil {
			return err
		}
	}
	if polled[supervisor].Revents != 0 {
		if err := s.handleRequest(); err != nil {
			return err
		}
	}
	full := s.diskFull()
	for _, c := range s.running {
		c.diskFull = c.diskFull || full
		// This backs up the supervisor's own clock, which a stopped process cannot keep.
		if c.Timeout > 0 && time.Since(c.began) > c.Timeout && !c.timedOut {
			c.timedOut = true
			s.kill(c)
		} else if c.suspension != nil && c.suspension.ranOn() {
			c.ranOn, c.suspension = true, nil
			s.kill(c)
		}
	}
	s.dying = slices.DeleteFunc(s.dying, s.finishKill)
	return s.checkThreads()
}

// diskFull reports whether the scratch space is out of blocks or inodes.
func (s *sandbox) diskFull() bool {
	var stat unix.Statfs_t
	return s.Root.ScratchBytes != 0 && !s.Bare && unix.Fstatfs(s.stage, &stat) == nil && (stat.Bavail == 0 || stat.Ffree == 0)
}

// reap collects what has ended or stopped, and reports the programs among it. A turn's
// share is bounded, so that a stream of orphans cannot keep the loop from its other work.
func (s *sandbox) reap() error {
	if _, err := unix.Read(s.childEvent, make([]byte, 8)); err != nil {
		return os.NewSyscallError("wait in PID 1", err)
	}
	defer s.rearmWatch()
	for range 256 {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL|unix.WUNTRACED|unix.WNOHANG, &usage)
		if err == unix.ECHILD || err == nil && pid == 0 {
			break
		} else if err != nil {
			return os.NewSyscallError("wait in PID 1", err)
		}
		i := slices.IndexFunc(s.running, func(c *command) bool { return c.pid == pid })
		if i < 0 {
			continue
		}
		c := s.running[i]
		if status.Stopped() {
			c.reportStopped()
			continue
		}
		s.running = slices.Delete(s.running, i, i+1)
		c.exited = &wire.Exited{Status: status, DiskFull: c.diskFull || s.diskFull(), TimedOut: c.timedOut, RanOn: c.ranOn, Lasted: time.Since(c.began)}
		if !s.session {
			return s.end(c)
		}
		setUsage(c.exited, &usage)
		s.commandEnded(c)
	}
	return nil
}

// end kills every process, and makes the sandbox's last report, which is c's.
func (s *sandbox) end(c *command) error {
	// Killing walks every process on the host, so first see whether any is left.
	if unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil) != unix.ECHILD {
		c.exited.Stragglers = killEveryone()
	}
	if len(c.cut) > 0 {
		s.logCut(c.cut)
	}
	wire.CloseAll(c.slave)
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage)
	setUsage(c.exited, &usage)
	if err := s.supervisor.Send(&wire.Report{Exited: c.exited}); err != nil {
		c.restoreOuter()
		return err
	}
	return errEnded
}

func setUsage(exited *wire.Exited, usage *unix.Rusage) {
	exited.CPUTime, exited.LargestBytes = time.Duration(usage.Utime.Nano()+usage.Stime.Nano()), usage.Maxrss<<10
}
