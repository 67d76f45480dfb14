package limits

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/jail/jail/nsjail/internal/wire"
)

// PollEvery is the usual pause between two checks of a sandbox.
const PollEvery = 15 * time.Millisecond

// UntilWoken is the pause of a poller that has no process to watch.
const UntilWoken = time.Duration(math.MaxInt64)

// A Poller is the loop behind every polled limit. Each has a goroutine of its
// own, so that a long walk of the disk cannot delay a check of memory.
type Poller struct {
	woken   chan struct{}
	cancel  context.CancelFunc
	polling sync.WaitGroup
}

// StartPolling calls check after first, and then after each pause that check returns.
func StartPolling(first time.Duration, check func() (pause time.Duration)) *Poller {
	ctx, cancel := context.WithCancel(context.Background())
	p := &Poller{woken: make(chan struct{}, 1), cancel: cancel}
	p.polling.Go(func() {
		for pause := first; ; pause = check() {
			select {
			case <-ctx.Done():
				return
			case <-p.woken:
			case <-time.After(pause):
			}
		}
	})
	return p
}

// Wake says that a program has started.
func (p *Poller) Wake() { notify(p.woken) }

// notify does not wait: a channel that is full has been told already.
func notify(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// Stop returns once no check is under way, and none will be.
func (p *Poller) Stop() {
	p.cancel()
	p.polling.Wait()
}

// Poll runs the sampler and keeps the CPU time limit. With rests, it waits to be woken while there is no process.
func (l *Limiter) Poll(rests bool, outOfCPUTime func()) *Poller {
	const idlePause = 100 * time.Millisecond // the longest between samples of processes that use no processor time
	var cpuTime time.Duration
	s, lastBusy := l.sampler, time.Now()
	return StartPolling(PollEvery, func() time.Duration {
		began := time.Now()
		if s != nil && !s.sample() && rests {
			lastBusy = time.Time{}
			return UntilWoken
		}
		if l.limits.CPUTime > 0 && l.Usage(new(wire.Exited)).CPUTime >= l.limits.CPUTime {
			outOfCPUTime()
		}
		if s == nil || s.cpuTime != cpuTime || lastBusy.IsZero() {
			lastBusy = began
		}
		if s != nil {
			cpuTime = s.cpuTime
		}
		// Sampling takes at most a tenth of a processor, up to a point.
		return min(max(PollEvery, 10*time.Since(began), min(time.Since(lastBusy)/10, idlePause)), 10*PollEvery)
	})
}
