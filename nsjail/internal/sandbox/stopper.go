package sandbox

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// KillGrace is how long PID 1 has to end everything and report, before it is killed too.
const KillGrace = 5 * time.Second

// A Stopper implements a [Process]'s Signal and Stop.
type Stopper struct {
	// Send reaches the process's PID 1. Abort makes its Wait return when a SIGKILL does not.
	Send  func(*wire.Signal)
	Abort func()

	mutex    sync.Mutex
	over     bool
	reason   Status
	backstop *time.Timer
}

// Signal ignores a process that has gone: its Wait says why.
func (s *Stopper) Signal(number unix.Signal, target wire.Target) {
	s.Send(&wire.Signal{Number: number, Target: target})
}

// Stop kills every process, unless they are being killed or are gone.
func (s *Stopper) Stop(reason Status) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.reason == "" && !s.over {
		s.reason, s.backstop = reason, time.AfterFunc(KillGrace, s.Abort)
		s.Signal(unix.SIGKILL, wire.Everyone)
	}
}
