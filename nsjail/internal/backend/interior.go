package backend

import (
	"os"
	"time"

	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

func (s *nativeSandbox) Stage() *os.File { return s.ready.Stage }

func (s *nativeSandbox) Scratch() *os.File {
	if s.plan.Setup.Root.SkeletonOnDisk {
		return s.handles.Layers
	}
	return s.ready.Stage
}

func (s *nativeSandbox) Listeners() *wire.NetworkReady { return s.ready.Network }

func (s *nativeSandbox) MemoryKills() int64 { return s.limiter.MemoryKills() }

func (s *nativeSandbox) Stop(reason sandbox.Status) { s.whole.Stop(reason) }

func (s *nativeSandbox) Proc() procfs.Reader {
	return procfs.Reader{Dir: s.ready.Proc, Reaper: s.ready.PID, HostReaper: s.init.pid}
}

func (s *nativeSandbox) Poll(check func() time.Duration) {
	s.pollers = append(s.pollers, limits.StartPolling(limits.UntilWoken, check))
}

func (s *nativeSandbox) StopProcesses(reason sandbox.Status) bool {
	s.Stop(reason)
	return false
}
