package main

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/jail/jail/cmd/internal/report"
)

// stallTimeout is how long a write may take before jail goes on without it.
const stallTimeout = time.Second

// output writes jail's own messages and results.
var output writes

func say(message string) { output.do(func() { report.Say("jail", message) }) }

// writes keeps a full pipe from blocking jail past the time limit. jail shares
// its streams with the program, which may have filled one that nobody reads.
type writes struct {
	unfinished sync.WaitGroup
	stalled    atomic.Bool
}

// do waits for a write, unless it or an earlier one has stalled. Messages then keep no order.
func (w *writes) do(write func()) {
	done := make(chan struct{})
	w.unfinished.Go(func() {
		write()
		close(done)
	})
	if w.stalled.Load() {
		return
	}
	select {
	case <-done:
	case <-time.After(stallTimeout):
		w.stalled.Store(true)
	}
}

// finish waits for the stalled writes until deadline, or for ever if that is zero.
func (w *writes) finish(deadline time.Time) {
	if !w.stalled.Load() {
		return
	}
	done := make(chan struct{})
	go func() {
		w.unfinished.Wait()
		close(done)
	}()
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(max(time.Until(deadline), stallTimeout))
	}
	select {
	case <-done:
	case <-expired:
	}
}
