package nsjail

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	widePipeBytes = 1 << 20
	busyPipeBytes = 16 << 10
)

// widenWhenBusy enlarges pipes once bulk data flows through one. The scheduler
// treats the sandbox as a group of its own, which makes each hand-over of a
// buffer dearer than in a bare pipeline. Idle pipes are left alone, since a
// user's pipes have one budget between them.
func widenWhenBusy(pipes []int) (stop func()) {
	if len(pipes) == 0 {
		return func() {}
	}
	busy := func(pipe int) bool {
		waiting, _ := unix.IoctlGetInt(pipe, unix.TIOCINQ)
		return waiting >= busyPipeBytes
	}
	stopping := make(chan struct{})
	go func() {
		for pause := 5 * time.Millisecond; ; pause = min(pause*5/4, time.Second) {
			select {
			case <-stopping:
				return
			case <-time.After(pause):
			}
			if slices.ContainsFunc(pipes, busy) {
				break
			}
		}
		for _, pipe := range pipes {
			if size, _ := unix.FcntlInt(uintptr(pipe), unix.F_GETPIPE_SZ, 0); size < widePipeBytes {
				_, _ = unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, widePipeBytes)
			}
		}
		<-stopping
	}()
	return func() { stopping <- struct{}{} }
}
