package backend

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/seccomp"
)

// kill ends every process in the sandbox, with no report.
func (i *Init) kill() {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	switch {
	case i.reaped:
	case i.bare:
		// Killing it would set its descendants free, so let it see end of file.
		i.conn.CloseWrite()
		_ = unix.Kill(i.pid, unix.SIGCONT)
	default:
		_ = unix.Kill(i.pid, unix.SIGKILL)
	}
}

// Destroy ends the sandbox whatever its state, and waits until it is gone.
func (i *Init) Destroy() {
	i.kill()
	i.reap()
	i.conn.Close()
}

// mapIDsOnceDumpable is for a supervisor that is not dumpable. Its child's files in /proc belong
// to root until execve resets that flag, a moment after it has left our memory; see proc_pid(5).
func (i *Init) mapIDsOnceDumpable(p *plan.Plan) (err error) {
	for range 250 {
		time.Sleep(time.Millisecond)
		if err = p.Identity.MapInto(i.pid, p.Setup.ID, p.Setup.ID); !errors.Is(err, unix.EACCES) {
			break
		}
	}
	return err
}

func (i *Init) explainStart(err error) error {
	switch failure, ok := errors.AsType[*wire.Failure](err); {
	case ok && failure.Step == wire.StepExec:
		return fmt.Errorf("start %s as the sandbox's PID 1: %w", i.launcher, failure.Errno)
	case ok && failure.Step == wire.StepClone && !i.bare:
		return wire.StepNamespaces.Fail("create the namespaces", failure.Errno)
	}
	return err
}

// explainSilence says why no report came.
func (i *Init) explainSilence(err error) error {
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("hear from the sandbox's PID 1: %w", err)
	}
	switch status := i.reap(); {
	case status.Signaled():
		return fmt.Errorf("the sandbox's PID 1 was ended by %s, and the sandbox with it", unix.SignalName(status.Signal()))
	case status.ExitStatus() == pid1.ExitWrongVersion:
		return fmt.Errorf("%s is not version %s; install the jail that matches this library", i.launcher, wire.Version)
	case status.ExitStatus() == exitGoRuntime && atProcessLimit():
		return fmt.Errorf("start the sandbox's PID 1: %w", os.NewSyscallError("create its threads", unix.EAGAIN))
	default:
		return fmt.Errorf("the sandbox's PID 1 (%s) exited with status %d and no report; it must be a jail program, or call nsjail.Init() first in main",
			i.launcher, status.ExitStatus())
	}
}

// exitGoRuntime is the status with which Go's runtime gives up, as when it can have no thread.
const exitGoRuntime = 2

// atProcessLimit reports whether the caller is too near its process limit for PID 1's threads.
// Unreaped children count against the limit, so they serve to measure it.
func atProcessLimit() bool {
	for range seccomp.InitIDs {
		pid, err := fork.Start(0, func(*script.Script) {})
		if err != nil {
			return errors.Is(err, unix.EAGAIN)
		}
		defer fork.Reap(pid)
	}
	return false
}
