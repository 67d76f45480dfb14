package sandbox

import (
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A Recorder gathers a [Record]. It is safe for concurrent use.
type Recorder struct {
	// OnWarning, if set, is told of each warning, one at a time.
	OnWarning func(string)

	mutex    sync.Mutex
	record   Record
	session  *Recorder
	commands []*Recorder
	// warning is held around OnWarning, which may block on a slow reader.
	warning sync.Mutex
	// refusing is held from a refusal until it is counted.
	refusing sync.Mutex
}

func (r *Recorder) Update(change func(*Record)) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	change(&r.record)
}

// Warn tells the caller of protections that are weaker than they would expect.
func (r *Recorder) Warn(warnings ...string) {
	r.warning.Lock()
	defer r.warning.Unlock()
	for _, warning := range warnings {
		r.Update(func(record *Record) { record.Warnings = append(record.Warnings, warning) })
		if r.OnWarning != nil {
			r.OnWarning(warning)
		}
	}
}

// Unconfine lists, once each, what the layers leave open.
func (r *Recorder) Unconfine(gaps ...string) {
	r.Update(func(record *Record) { record.Unconfined = plan.AppendNew(record.Unconfined, gaps...) })
}

// Record returns what has happened so far, including every refusal that a program has already seen.
func (r *Recorder) Record() (record Record) {
	for _, each := range r.family() {
		each.refusing.Lock()
		each.refusing.Unlock() //nolint:staticcheck // only waits
	}
	r.Update(func(now *Record) {
		record = *now
		record.Denials, record.Connections = slices.Clone(now.Denials), slices.Clone(now.Connections)
	})
	return record
}

// family is r, and the recorders of its running commands.
func (r *Recorder) family() []*Recorder {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return append([]*Recorder{r}, r.commands...)
}

// Serve calls answer whenever a file can be read, and counts the denial that it returns, if any. The file, which
// it takes over, is a seccomp listener or a socket. It goes on until no process has the listener's filter, or stop is called.
func (r *Recorder) Serve(file *os.File, answer func(fd int) *wire.Denial) (stop func()) {
	// Waiting in Go's poller costs no thread, and closing the file ends it.
	polled, err := descriptor.Pollable(file)
	if err != nil {
		r.Warn("denials cannot be listed: " + err.Error())
		return func() {}
	}
	var serving sync.WaitGroup
	var stopped atomic.Bool
	serving.Go(func() {
		defer polled.Close()
		raw, _ := polled.SyscallConn()
		_ = raw.Read(func(fd uintptr) (done bool) {
			for !stopped.Load() {
				has := descriptor.Ready(int(fd), unix.POLLIN)
				if has&unix.POLLIN == 0 {
					return has&unix.POLLHUP != 0
				}
				r.refusing.Lock()
				if denial := answer(int(fd)); denial != nil {
					r.Deny(*denial)
				}
				r.refusing.Unlock()
			}
			return true
		})
	})
	return func() {
		stopped.Store(true)
		polled.Close()
		serving.Wait()
	}
}
