package nsjail

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// namespaceFlags lacks two. PID 1 makes the network namespace, which is slow,
// while it mounts, and the program makes the cgroup one once it is in its cgroup.
const namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

func (s *spec) namespaceNames() []string {
	if s.setup.Bare {
		return []string{}
	}
	return []string{"user", "pid", "mount", "net", "ipc", "uts", "cgroup"}
}

// A room is whatever answers the supervisor as PID 1 does.
type room interface {
	send(*wire.Request) error
	// receive returns the next report, or the failure that took its place.
	receive() (*wire.Report, error)
	signal(unix.Signal, wire.Target)
	// kill ends every process in the room, with no report.
	kill()
	// destroy ends the room whatever its state, and waits until it is gone.
	destroy()
	// release lets go of a room that has reported every process dead. Once wait
	// returns, no zombie is left to a parent that does not reap.
	release() (wait func())
}

// A child is a room whose PID 1 is our own child.
type child struct {
	conn     *wire.Conn
	launcher string
	pid      int
	bare     bool

	// Once reaped, the pid may be another process's.
	reaping sync.Once
	mutex   sync.Mutex
	reaped  bool
	status  unix.WaitStatus
}

// startChild executes the launcher in new namespaces. It does not wait for it to start.
func startChild(cmd *Cmd) (*child, error) {
	launcher, err := cmd.launcher()
	if err != nil {
		return nil, err
	}
	conn, theirs, err := wire.Pair("PID 1", wire.Blocking)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	r := &child{launcher: launcher, conn: conn}

	flags := uintptr(namespaceFlags)
	if r.bare = slices.Contains(cmd.Policy.Without, Namespaces); r.bare {
		flags = 0
	}
	if r.pid, err = pid1Checklist(launcher, int(theirs.Fd()), r.bare).Start(flags); err != nil {
		r.conn.Close()
		if failure, ok := errors.AsType[*wire.Failure](err); ok && failure.Step == wire.StepExec {
			return nil, fmt.Errorf("start %s as the sandbox's PID 1: %w", launcher, failure.Errno)
		} else if ok && failure.Step == wire.StepClone && !r.bare {
			return nil, wire.StepNamespaces.Fail("create the namespaces", failure.Errno)
		}
		return nil, err
	}
	return r, nil
}

// openRoom takes up the run's child, and gives it its identity.
func openRoom(r *run) (room, error) {
	if r.childErr == nil && !r.setup.Bare {
		return r.child, r.identity.mapInto(r.child.pid, r.setup.ID, r.setup.ID)
	}
	return r.child, r.childErr
}

func pid1Checklist(launcher string, socket int, bare bool) *fork.Checklist {
	var c fork.Checklist
	c.Add("leave the caller's session", unix.SYS_SETSID)
	if socket != pid1.SocketFD {
		c.Add("pass the socket", unix.SYS_DUP3, socket, pid1.SocketFD, 0)
	}
	c.Add("close the caller's descriptors", unix.SYS_CLOSE_RANGE, 0, ^uintptr(0), unix.CLOSE_RANGE_CLOEXEC)
	c.Add("pass the socket", unix.SYS_FCNTL, pid1.SocketFD, unix.F_SETFD, 0)
	// Nobody is root in there, so only ambient capabilities outlive the execution.
	if !bare {
		c.SetCapabilities(pid1.Capabilities)
		for rest := uint32(pid1.Capabilities); rest != 0; rest &= rest - 1 {
			c.Add("keep capabilities", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, bits.TrailingZeros32(rest))
		}
	}
	c.ResetSignals()
	c.Exec(launcher, []string{pid1.Name, wire.Protocol}, []string{pid1.Environment})
	return &c
}

// send ignores a PID 1 that has gone: receive will say why.
func (r *child) send(request *wire.Request) error {
	if err := r.conn.Send(request); !wire.PeerGone(err) {
		return err
	}
	return nil
}

func (r *child) receive() (*wire.Report, error) {
	var report wire.Report
	switch err := r.conn.Receive(&report); {
	case err == nil && report.Failure != nil:
		return nil, report.Failure
	case err == nil:
		return &report, nil
	case !errors.Is(err, io.EOF):
		return nil, fmt.Errorf("hear from the sandbox's PID 1: %w", err)
	}
	switch status := r.reap(); {
	case status.Signaled():
		return nil, fmt.Errorf("the sandbox's PID 1 was ended by %s, and the sandbox with it", unix.SignalName(status.Signal()))
	case status.ExitStatus() == pid1.ExitWrongVersion:
		return nil, fmt.Errorf("%s is not version %s; install the jail that matches this library", r.launcher, Version)
	case status.ExitStatus() == exitGoRuntime && atProcessLimit():
		return nil, fmt.Errorf("start the sandbox's PID 1: %w", os.NewSyscallError("create its threads", unix.EAGAIN))
	default:
		return nil, fmt.Errorf("the sandbox's PID 1 (%s) exited with status %d and no report; it must be a jail program, or call nsjail.Init() first in main",
			r.launcher, status.ExitStatus())
	}
}

// exitGoRuntime is the status with which Go's runtime gives up, as when it can have no thread.
const exitGoRuntime = 2

// atProcessLimit reports whether the caller lacks room for PID 1's threads.
// Unreaped children count against the limit, so they serve to measure it.
func atProcessLimit() bool {
	for range seccomp.InitIDs {
		var child fork.Checklist
		child.Exit()
		pid, err := child.Start(0)
		if err != nil {
			return errors.Is(err, unix.EAGAIN)
		}
		defer fork.Reap(pid)
	}
	return false
}

func (r *child) signal(number unix.Signal, target wire.Target) {
	_ = r.send(&wire.Request{Signal: &wire.Signal{Number: number, Target: target}})
}

func (r *child) kill() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	switch {
	case r.reaped:
	case r.bare:
		// Killing it would set its descendants free, so let it see end of file.
		r.conn.CloseWrite()
		_ = unix.Kill(r.pid, unix.SIGCONT)
	default:
		_ = unix.Kill(r.pid, unix.SIGKILL)
	}
}

// reap returns once PID 1 and every process in the room are dead.
func (r *child) reap() unix.WaitStatus {
	r.reaping.Do(func() {
		for unix.Waitid(unix.P_PID, r.pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
			continue
		}
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.status, r.reaped = fork.Reap(r.pid), true
	})
	return r.status
}

func (r *child) destroy() {
	r.kill()
	r.reap()
	r.conn.Close()
}

// release reaps PID 1 beside the rest of the run's end, since the kernel takes a
// while to take the namespaces apart.
func (r *child) release() (wait func()) {
	r.conn.Close()
	go r.reap()
	return func() { r.reap() }
}
