package nsjail

import (
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp"
)

// maxDenials bounds the list, which a program could otherwise grow without end.
const maxDenials = 256

// denials counts what a run was refused, in the order first met.
type denials struct {
	mutex sync.Mutex
	seen  []Denial
}

// add counts a denial. Past maxDenials, new ones are counted together.
func (d *denials) add(denial Denial) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	find := func() int {
		return slices.IndexFunc(d.seen, func(seen Denial) bool { return seen.Kind == denial.Kind && seen.What == denial.What })
	}
	if len(d.seen) >= maxDenials && find() < 0 {
		denial.What, denial.Hint = "(others)", ""
	}
	denial.Count = max(denial.Count, 1)
	if i := find(); i >= 0 {
		d.seen[i].Count += denial.Count
	} else {
		d.seen = append(d.seen, denial)
	}
}

func (d *denials) list() []Denial {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return append([]Denial{}, d.seen...)
}

// serveFilter answers and counts the calls that the seccomp filter refuses.
// Allowed calls never come here.
func (r *run) serveFilter(listener *os.File) {
	served := make(chan struct{})
	// Waiting in Go's poller costs no thread, and closing the file ends it.
	polled, err := pollable(listener)
	if err != nil {
		r.report("refused system calls cannot be listed: " + err.Error())
		return
	}
	go func() {
		defer close(served)
		raw, _ := polled.SyscallConn()
		_ = raw.Read(func(fd uintptr) (done bool) {
			for ready(int(fd), unix.POLLIN)&unix.POLLIN != 0 {
				r.refuse(int(fd))
			}
			return false
		})
	}()
	r.atEnd(func() {
		polled.Close()
		<-served
	})
}

func (r *run) refuse(listener int) {
	if r.answer != nil && r.answer(r, listener) {
		return
	}
	if what, _ := seccomp.Refuse(listener); what != "" {
		r.denials.add(Denial{Kind: "syscall", What: what, Hint: "--seccomp FILE"})
	}
}
