package nsjail

import (
	"math"
	"time"
)

// pollEvery is the usual pause between two looks at a run.
const pollEvery = 15 * time.Millisecond

// untilWoken is the pause of a poller that has no process to watch.
const untilWoken = time.Duration(math.MaxInt64)

// A poller looks at a run again and again. Its methods do nothing when it is nil.
type poller struct{ woken, stopping chan struct{} }

// startPolling calls look after first, and then after each pause that look returns.
func startPolling(first time.Duration, look func() (pause time.Duration)) *poller {
	p := &poller{woken: make(chan struct{}, 1), stopping: make(chan struct{})}
	go func() {
		timer := time.NewTimer(first)
		defer timer.Stop()
		for {
			select {
			case <-p.stopping:
				return
			case <-p.woken:
			case <-timer.C:
			}
			timer.Reset(look())
		}
	}()
	return p
}

// wake says that a program has started.
func (p *poller) wake() {
	if p != nil {
		select {
		case p.woken <- struct{}{}:
		default:
		}
	}
}

// stop returns once no look is under way.
func (p *poller) stop() {
	if p != nil {
		p.stopping <- struct{}{}
	}
}
