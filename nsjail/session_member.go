package nsjail

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// A member is the session's side of one command. It supplies the filter and
// keeps the limits, so that both outlast the command's own supervisor.
type member struct {
	session *Session
	mark    uint64
	limiter *limiter

	mutex  sync.Mutex
	pid1   *wire.Conn
	hungUp bool

	// ending is the Status for which the session killed the command, if it did.
	ending      atomic.Value
	memoryKills atomic.Int64 // at the session's limit, where there is no cgroup
	// tally has only the command's denials and connections. refusing is held
	// from a refused call's answer until it is counted there.
	tally    run
	refusing sync.Mutex
}

func (m *member) send(request *sessionRequest) error {
	switch {
	case request.Order != nil:
		return m.start(request.Order)
	case request.Leftover != nil:
		go func() {
			_, _ = io.Copy(io.Discard, struct{ io.Reader }{request.Leftover})
			request.Leftover.Close()
		}()
	case request.Signal != nil && m.pid1 != nil:
		return m.pid1.Send(&wire.Request{Signal: request.Signal})
	}
	return nil
}

// start sends the program to PID 1. If it succeeds, receive must be called
// until the command is over.
func (m *member) start(o *order) (err error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	s := m.session
	if m.hungUp || !s.admit(m) {
		return ErrSessionEnded
	}
	m.limiter = &limiter{spec: &spec{policy: &Policy{CPUTime: o.CPUTime}, limits: o.Limits}, lacks: s.terms.Lacks}
	spawn := &m.limiter.spawn
	*spawn = wire.Spawn{
		Args: o.Spawn.Args, Env: o.Spawn.Env, Dir: o.Spawn.Dir, Streams: o.Spawn.Streams, Terminal: o.Spawn.Terminal,
		OpenFiles: o.Spawn.OpenFiles, Timeout: o.Spawn.Timeout, Filter: s.filter, Guard: s.guard,
	}
	defer func() {
		wire.CloseAll(append(spawn.CgroupJoins, spawn.CgroupDir)...)
		if err != nil {
			m.leave()
		}
	}()
	if o.Profile != s.terms.Layers.Seccomp {
		spawn.Filter, _ = seccomp.Builtin(o.Profile, s.run.writesToHost())
	}
	if err := m.limit(); err != nil {
		return err
	}
	conn, theirs, err := wire.Pair("PID 1", wire.NonBlocking)
	if err != nil {
		return err
	}
	defer theirs.Close()
	m.pid1 = conn
	if spawn.Timeout > 0 { // another process could hold the child up before it executes
		_ = m.pid1.File.SetReadDeadline(time.Now().Add(spawn.Timeout).Add(killGrace))
	}
	return s.run.room.send(&wire.Request{Command: &wire.Command{Spawn: *spawn, Socket: theirs, Mark: m.mark}})
}

// limit gives the command a cgroup within the session's, or the substitutes.
func (m *member) limit() (err error) {
	s, l := m.session, m.limiter
	if s.run.limiter.watcher != nil {
		_ = l.substitute(nil)
		if l.limits.CPUs == s.terms.Limits.CPUs {
			l.spawn.Affinity = s.run.spawn.Affinity
		}
		l.watchThrough(s.run.procReader())
		l.watcher.covers = func(pid string) bool { return l.watcher.mark(pid) == m.mark }
	}
	if s.groups == nil {
		return nil
	}
	if l.group, err = s.groups.take(l.limits, s.terms.Limits); err != nil {
		return err
	}
	return l.offerGroup()
}

// mark reads the number that says which command a process descends from.
func (w *watcher) mark(pid string) uint64 { return parseMark(w.Read(pid + "/limits")) }

func parseMark(limits []byte) uint64 {
	_, rest, _ := bytes.Cut(limits, []byte("Max file locks"))
	if words := bytes.Fields(rest); len(words) > 1 {
		mark, _ := strconv.ParseUint(string(words[1]), 10, 64)
		return mark
	}
	return 0
}

// blame counts, against its command, a process that the session's watcher kills.
func (s *Session) blame(pid string) {
	mark := s.run.limiter.watcher.mark(pid)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if m := s.running[mark]; m != nil {
		m.memoryKills.Add(1)
	}
}

func (s *Session) admit(m *member) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return false
	}
	s.lastMark--
	s.commands++
	m.mark, s.running[s.lastMark] = s.lastMark, m
	s.members.Add(1)
	return true
}

func (m *member) receive() (*sessionReport, error) {
	heard := new(sessionReport)
	report := &heard.Report
	err := m.pid1.Receive(report)
	switch {
	case err == nil && report.Started != nil:
		m.started(report.Started)
		return heard, nil
	case err == nil && report.Stopped:
		return heard, nil
	}
	m.limiter.polling.stop()
	defer m.leave()
	if group := m.limiter.group; group != nil && (err != nil || report.Exited != nil && report.Exited.Killed()) {
		_ = group.Kill()
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, errors.New("the session did not start the command within its time limit; stop it and start another")
	case err != nil:
		return nil, ErrSessionEnded
	case report.Exited != nil:
		m.account(heard)
	}
	return heard, nil
}

func (m *member) started(started *wire.Started) {
	_ = m.pid1.File.SetReadDeadline(time.Time{})
	if started.Listener != nil {
		go m.serveFilter(started.Listener)
		started.Listener = nil
	}
	m.session.groups.tend()
	m.session.run.wakePollers()
	m.session.run.limiter.polling.wake()
	m.limiter.polling = m.limiter.poll(func() {
		m.ending.CompareAndSwap(nil, StatusCPUTime)
		_ = m.pid1.Send(&wire.Request{Signal: &wire.Signal{Number: unix.SIGKILL, Target: wire.Everyone}})
	})
}

// account completes the last report.
func (m *member) account(heard *sessionReport) {
	exited := heard.Report.Exited
	used := m.limiter.usage(exited)
	exited.CPUTime, exited.LargestBytes, exited.PidsHit = used.cpuTime, used.peakBytes, used.pidsHit
	exited.MemoryKills = used.memoryKills + m.memoryKills.Load()
	heard.Ending, _ = m.ending.Load().(Status)
	files := &m.session.run.files
	if files.cuts != nil {
		files.cuts.look(exited.MemoryKills > 0)
	}
	if files.disk != nil {
		over, _ := files.disk.look(false)
		exited.DiskFull = exited.DiskFull || over
	}
	m.reportSeen(heard)
}

func (m *member) leave() {
	s := m.session
	if m.pid1 != nil {
		m.pid1.File.Close()
	}
	s.groups.retire(m.limiter.group)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.running, m.mark)
	s.lastBusy = time.Now()
	s.members.Done()
}

func (m *member) hangUp() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.hungUp = true; m.pid1 != nil {
		m.pid1.File.Close()
	}
}
