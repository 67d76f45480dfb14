package backend

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// A Session is a sandbox that stays, and starts one command after another: by its PID 1, or in its guest.
// It is safe for concurrent use once Begin has returned.
type Session struct {
	*nativeSandbox
	// guest is nil at the native level.
	guest     *guest
	layers    sandbox.Layers
	observers []sandbox.Observer

	mutex    sync.Mutex
	running  map[uint64]*Command // by mark
	lastMark uint64
	started  int
	inUse    int
	lastBusy time.Time
	closed   bool
	// users counts the commands, and the calls of [Session.WhileOpen].
	users sync.WaitGroup
	// answering is held to read while a command's system call is answered, which may be moving its files.
	answering sync.RWMutex
	// freezing guards thaw, which is set while the session is paused.
	freezing sync.Mutex
	thaw     func()
}

func (s *Session) Ready(ctx context.Context, attach func(sandbox.Interior) error) ([]string, error) {
	if s.guest != nil {
		s.lastMark = 1 << 62
		return s.guest.sandbox.Ready(ctx, func(sandbox.Interior) error { return attach(s) })
	}
	var locks unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_LOCKS, &locks)
	if locks.Max < 1<<32 {
		return nil, errors.New("a session tells its commands apart by their limit on file locks, which is too low here; lift it (ulimit -Hx unlimited)")
	}
	s.lastMark = min(locks.Max, 1<<62)
	return s.nativeSandbox.Ready(ctx, func(sandbox.Interior) error { return attach(s) })
}

// Begin returns once commands can start. The observers hear of the end of each.
func (s *Session) Begin(ctx context.Context, observers []sandbox.Observer) (started sandbox.Started, err error) {
	if s.observers = observers; s.guest != nil {
		started, err = s.guest.boot(ctx, s.plan, s.recorder)
	} else {
		started, err = s.beginNatively(ctx)
	}
	s.layers, s.lastBusy = started.Layers, time.Now()
	return started, err
}

// beginNatively has PID 1 confine itself and wait for commands.
func (s *Session) beginNatively(ctx context.Context) (started sandbox.Started, err error) {
	s.limiter.OnMemoryKill(s.countMemoryKill)
	if err := s.limiter.Enclose(s.init.pid); err != nil {
		return started, err
	}
	pid1 := &plan.Process{Spawn: wire.Spawn{Resident: true, InitFilters: s.inheritedFilters()}}
	if _, err := s.nativeSandbox.Start(pid1, sandbox.Streams{}, s.recorder); err != nil {
		return started, err
	}
	if _, err := s.init.await(ctx); err != nil {
		return started, err
	}
	if err := s.limiter.Nest(s.plan.Identity.UID); err != nil {
		return started, err
	}
	s.startPolling()
	return s.inForce(), nil
}

// inheritedFilters are PID 1's. Every command inherits them, so they may refuse only what each profile does.
func (s *Session) inheritedFilters() [][]byte {
	if s.plan.Spawn.InitFilters == nil {
		return nil
	}
	filters := [][]byte{seccomp.Shield()}
	if seccomp.IsBuiltin(s.plan.Profile) {
		filters = append(filters, seccomp.Allowing(s.plan.AllowedCalls, seccomp.SessionInit()))
	}
	if s.plan.Spawn.DiskGuard != nil {
		filters = append(filters, s.plan.Spawn.DiskGuard)
	}
	return filters
}

// Wait returns once the session, and every command in it, has ended.
func (s *Session) Wait() (exit *sandbox.Exit) {
	if s.guest != nil {
		exit = s.guest.wait()
	} else {
		exit = s.whole.Wait(func() {})
	}
	s.init.reap() // PID 1 may be in the session's cgroup, which cannot be removed until it has gone
	s.refuseMore()
	s.users.Wait()
	s.answering.Lock()
	defer s.answering.Unlock()
	return exit
}

func (s *Session) Stop(reason sandbox.Status) {
	s.refuseMore()
	s.nativeSandbox.Stop(reason)
	go s.Resume() // PID 1 must run to end the others. A snapshot may hold the lock for long.
}

func (s *Session) Close() {
	if s.guest != nil {
		s.guest.sandbox.Close()
	} else {
		s.nativeSandbox.Close()
	}
}

func (s *Session) refuseMore() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.closed = true
}

// StopProcesses kills every process, and leaves the session for a command that can mend the cause.
// A guest could say that it had, and go on, so its session ends.
func (s *Session) StopProcesses(reason sandbox.Status) bool {
	if s.guest != nil {
		s.Stop(reason)
		return false
	}
	s.killAll(reason)
	return true
}

// EndProcesses returns once the session has none. It needs [Session.WhileOpen].
func (s *Session) EndProcesses() error {
	proc := s.Proc()
	for began := time.Now(); time.Since(began) < sandbox.KillGrace; time.Sleep(5 * time.Millisecond) {
		_, running, _ := s.Activity()
		if running == 0 && s.guest != nil {
			return s.guest.ask(context.Background(), &wire.EngineOrder{Mark: wire.AnyMark})
		} else if running == 0 && len(proc.Processes()) == 0 {
			return nil
		}
		s.killAll(sandbox.Signaled)
	}
	return errors.New("the sandbox's processes have not all ended; try again")
}

func (s *Session) killAll(reason sandbox.Status) {
	s.mutex.Lock()
	running := slices.Collect(maps.Values(s.running))
	s.mutex.Unlock()
	for _, command := range running {
		command.Stop(reason)
	}
	s.killMarked(wire.AnyMark)
}

// killMarked does not wait for the processes to be gone.
func (s *Session) killMarked(mark uint64) {
	if s.guest == nil {
		_ = s.init.tell(&wire.Request{KillMarked: mark})
	} else if answer, err := s.guest.order(&wire.EngineOrder{Mark: mark}); err == nil {
		answer.Close()
	}
}

// Poll rests while the session has no process.
func (s *Session) Poll(check func() time.Duration) {
	proc := s.Proc()
	s.nativeSandbox.Poll(func() time.Duration {
		idle := len(proc.Processes()) == 0
		if pause := check(); !idle {
			return pause
		}
		return limits.UntilWoken
	})
}

// countMemoryKill counts, against its command, a process that is killed at the session's own limit.
func (s *Session) countMemoryKill(mark uint64) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if command := s.running[mark]; command != nil {
		command.memoryKills.Add(1)
	}
}

// WhileOpen calls use, and keeps the session's files open, and the session from being idle, until it returns.
func (s *Session) WhileOpen(use func() error) error {
	s.mutex.Lock()
	if s.closed {
		s.mutex.Unlock()
		return sandbox.ErrSessionEnded
	}
	s.users.Add(1)
	s.inUse++
	s.mutex.Unlock()
	defer func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.inUse, s.lastBusy = s.inUse-1, time.Now()
		s.users.Done()
	}()
	return use()
}

// CgroupFolder is as [limits.Limiter.Folder].
func (s *Session) CgroupFolder(controller string) (folder string, v2 bool) {
	return s.limiter.Folder(controller)
}

// Activity counts the commands that were started and that are running, and says how long none has been.
func (s *Session) Activity() (started, running int, idle time.Duration) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.started, len(s.running), s.idle()
}

// RefuseIfIdle takes no more commands if none has run for limit. Otherwise it returns the time left.
func (s *Session) RefuseIfIdle(limit time.Duration) (left time.Duration) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	left = limit - s.idle()
	s.closed = s.closed || left <= 0
	return left
}

// idle needs the mutex.
func (s *Session) idle() time.Duration {
	if len(s.running)+s.inUse > 0 {
		return 0
	}
	return time.Since(s.lastBusy)
}
