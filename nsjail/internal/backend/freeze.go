package backend

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/procfs"
)

// freezeTimeout bounds the wait for every thread to leave the system call that it is in.
const freezeTimeout = 10 * time.Second

// WhileFrozen calls use while no process of the session can run. PID 1 is frozen too, so new commands wait.
// It needs [Session.WhileOpen].
//
// Each thread is held by ptrace(2). An ordinary user may have no cgroup to freeze, and a SIGSTOP
// would show: a shell takes it for Ctrl-Z, and a timer's SIGCONT ends it.
func (s *Session) WhileFrozen(use func() error) error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.thaw == nil {
		if err := s.Flush(); err != nil {
			return err
		}
		thaw, err := s.hold()
		if err != nil {
			return err
		}
		defer thaw()
	}
	s.answering.Lock()
	defer s.answering.Unlock()
	return use()
}

// Pause freezes the session until Resume or Stop.
//
// If this process dies, the kernel lets go, and PID 1 ends the session.
func (s *Session) Pause() (err error) {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.thaw != nil {
		return nil
	}
	// Stop sets closed before it takes the lock to thaw, so it cannot miss this freeze.
	return s.WhileOpen(func() (err error) {
		s.thaw, err = s.hold()
		return err
	})
}

// Resume does nothing unless the session is paused.
func (s *Session) Resume() {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.thaw != nil {
		s.thaw()
		s.thaw = nil
	}
}

// hold freezes the session from a thread of its own, which lasts until thaw is called.
func (s *Session) hold() (thaw func(), err error) {
	frozen, release, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var failure error
	go func() {
		defer close(ended)
		failure = onDoomedThread(func() error {
			if err := freeze(s.init.pid, s.guest != nil); err != nil {
				return err
			}
			close(frozen)
			<-release
			return nil
		})
	}()
	select {
	case <-frozen:
		return func() {
			close(release)
			<-ended
		}, nil
	case <-ended:
		return nil, fmt.Errorf("freeze the session: %w", failure)
	}
}

// onDoomedThread calls work on a thread that then exits, whereupon the kernel lets go of all that it traced, with no signal lost.
func onDoomedThread(work func() error) error {
	type outcome struct {
		thread int
		err    error
	}
	done := make(chan outcome)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- outcome{unix.Gettid(), work()}
			return
		}
		// Go never ends the main thread. While we hold it, the next goroutine gets another.
		defer runtime.UnlockOSThread()
		done <- outcome{err: onDoomedThread(work)}
	}()
	ended := <-done
	// A thread can have only one tracer, so the next freeze needs this one gone.
	for began := time.Now(); ended.thread != 0 && unix.Tgkill(unix.Getpid(), ended.thread, 0) == nil && time.Since(began) < time.Second; {
		time.Sleep(100 * time.Microsecond)
	}
	return ended.err
}

// freeze returns once a whole pass over the threads beneath pid1 has found each already still.
//
// With parentsFirst, no process is touched until those above it are still. gVisor's kernel attaches to
// its stubs as it makes them, and gives up if one has a tracer already.
func freeze(pid1 int, parentsFirst bool) error {
	var proc procfs.Reader
	stopped := map[string]bool{}
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		moving := ""
		for generation := []int{pid1}; len(generation) > 0 && (moving == "" || !parentsFirst); {
			var children []int
			for _, pid := range generation {
				for _, thread := range proc.Threads("/proc/" + strconv.Itoa(pid)) {
					if stopped[thread] && isStill(&proc, thread) {
						continue
					} else if err := interrupt(&proc, pid, thread); err != nil {
						return err
					}
					stopped[thread], moving = true, thread
				}
				children = append(children, procfs.Children(pid)...)
			}
			generation = children
		}
		if moving == "" {
			return nil
		} else if time.Since(began) > freezeTimeout {
			return fmt.Errorf("a process (%q) was still running after %v; end it, or try again", bytes.TrimSpace(proc.Read(moving+"/comm")), freezeTimeout)
		}
	}
}

func interrupt(proc *procfs.Reader, pid int, thread string) error {
	status := proc.Read(thread + "/status")
	tid, tracer := int(procfs.Number(status, "Pid:", 10)), int(procfs.Number(status, "TracerPid:", 10))
	switch {
	case tid == 0 || tracer == unix.Gettid():
		return nil
	case tracer != 0:
		// A traced thread stops at any signal until its tracer, which we hold, lets it go on. This one is harmless.
		_ = unix.Tgkill(pid, tid, unix.SIGWINCH)
		return nil
	}
	err := unix.PtraceSeize(tid)
	if err == nil {
		err = unix.PtraceInterrupt(tid)
	}
	// A thread that has just ended, or got a tracer, gives the same error as a host that forbids tracing. PID 1's first does neither.
	if errors.Is(err, unix.EPERM) && tid == pid && procfs.Number(proc.Read(thread+"/status"), "PPid:", 10) == int64(os.Getpid()) && !isStill(proc, thread) {
		return errors.New("this host forbids ptrace(2), which holds its processes still; lower kernel.yama.ptrace_scope to 2 or less")
	}
	return nil
}

// isStill reports whether a thread is stopped or dead, or waits for a child of vfork(2), which we hold.
func isStill(proc *procfs.Reader, thread string) bool {
	stat := proc.Read(thread + "/stat")
	if len(stat) == 0 {
		return true
	}
	switch state := string(bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])[0]); state { // the name before it may hold anything
	case "t", "Z", "X":
		return true
	case "D":
		number, _, _ := bytes.Cut(proc.Read(thread+"/syscall"), []byte(" "))
		call, err := strconv.Atoi(string(number))
		return err == nil && slices.Contains(forkCalls, call)
	}
	return false
}
