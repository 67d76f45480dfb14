package nsjail

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// guardMemory ends a run under gVisor that meets the memory limit. A process
// that is killed there is one of gVisor's own: its death frees nothing, and may
// hang the rest.
func guardMemory(e *engine) hook {
	return func(r *run) error {
		end := func() {
			if !e.outOfMemory.Swap(true) {
				e.signal(unix.SIGKILL, wire.Everyone)
			}
		}
		if w := r.limiter.watcher; w != nil && w.maxBytes > 0 {
			w.killing = func(string) { end() }
			return nil
		}
		r.atEnd(startPolling(pollEvery, func() time.Duration {
			if r.limiter.memoryKills() > 0 {
				end()
			}
			return pollEvery
		}).stop)
		return nil
	}
}
