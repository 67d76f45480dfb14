package main

import (
	"sync"
	"sync/atomic"
	"time"
)

// readerPatience is how long a write may take before jail goes on without it.
const readerPatience = time.Second

// writes are jail's own messages and results. The program shares their readers,
// and may have filled one that has stalled, so none may block jail past the time limit.
type writes struct {
	unfinished sync.WaitGroup
	late       atomic.Bool
}

// do waits for a write, unless it or an earlier one is late. Messages then keep no order.
func (w *writes) do(write func()) {
	done := make(chan struct{})
	w.unfinished.Go(func() {
		write()
		close(done)
	})
	if w.late.Load() {
		return
	}
	select {
	case <-done:
	case <-time.After(readerPatience):
		w.late.Store(true)
	}
}

// finish waits for the late writes until deadline, or for good if that is zero.
func (w *writes) finish(deadline time.Time) {
	if !w.late.Load() {
		return
	}
	done := make(chan struct{})
	go func() {
		w.unfinished.Wait()
		close(done)
	}()
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(max(time.Until(deadline), readerPatience))
	}
	select {
	case <-done:
	case <-expired:
	}
}
