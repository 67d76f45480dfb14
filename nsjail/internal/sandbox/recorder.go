package sandbox

import (
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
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
	// refusing is held from a refused system call's answer until it is counted.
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

// ServeListener answers and counts the calls that a seccomp filter refuses, until
// no process has the filter or stop is called. watch is as in [Handles].
func (r *Recorder) ServeListener(listener *os.File, watch func(seccomp.Lookup)) (stop func()) {
	// Waiting in Go's poller costs no thread, and closing the file ends it.
	polled, err := descriptor.Pollable(listener)
	if err != nil {
		r.Warn("refused system calls cannot be listed: " + err.Error())
		return func() {}
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		defer polled.Close()
		raw, _ := polled.SyscallConn()
		_ = raw.Read(func(fd uintptr) (done bool) {
			for {
				has := descriptor.Ready(int(fd), unix.POLLIN)
				if has&unix.POLLIN == 0 {
					return has&unix.POLLHUP != 0
				}
				r.refuse(int(fd), watch)
			}
		})
	})
	return func() {
		polled.Close()
		serving.Wait()
	}
}

func (r *Recorder) refuse(listener int, watch func(seccomp.Lookup)) {
	r.refusing.Lock()
	defer r.refusing.Unlock()
	if call, _ := seccomp.Answer(listener, watch); call != "" {
		r.Deny(wire.Denial{Kind: "syscall", What: call, Hint: "--seccomp FILE"})
	}
}
