package nsjail

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// serveFilter answers refused calls for as long as any process of the command lives.
func (m *member) serveFilter(listener *os.File) {
	polled, err := pollable(listener)
	if err != nil {
		return
	}
	defer polled.Close()
	raw, _ := polled.SyscallConn()
	_ = raw.Read(func(fd uintptr) (done bool) {
		for {
			has := ready(int(fd), unix.POLLIN)
			if has&unix.POLLIN == 0 {
				return has&unix.POLLHUP != 0
			}
			m.refuse(int(fd))
		}
	})
}

// refuse answers one call, and counts it for both the command and the session.
func (m *member) refuse(listener int) {
	m.refusing.Lock()
	defer m.refusing.Unlock()
	one := run{spec: m.session.run.spec}
	one.refuse(listener)
	for _, denial := range one.denials.seen {
		m.tally.denials.add(denial)
		m.session.run.denials.add(denial)
	}
}

// echo gives every running command what the gateway saw: it cannot tell whose it was.
func (s *Session) echo(record func(*run)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, m := range s.running {
		record(&m.tally)
	}
}

// catchUp waits until the gateway has told all it has seen, and reports whether it did.
func (s *Session) catchUp(g *gateway) bool {
	s.catchingUp.Lock()
	defer s.catchingUp.Unlock()
	if len(g.caughtUp) > 0 {
		<-g.caughtUp // a late answer to an earlier question
	}
	_ = g.send(new(wire.CatchUp))
	select {
	case <-g.caughtUp:
		return true
	case <-g.gone:
	case <-time.After(killGrace / 2):
	}
	return false
}

// reportSeen adds the command's denials and connections to its last report.
func (m *member) reportSeen(heard *sessionReport) {
	if g := m.session.run.gateway; g != nil && !m.session.catchUp(g) {
		heard.Warning = "the session's gateway does not answer, so its network may be cut off and denials unlisted"
	}
	m.refusing.Lock()
	defer m.refusing.Unlock()
	heard.Denials = m.tally.denials.list()
	m.tally.denials.mutex.Lock()
	defer m.tally.denials.mutex.Unlock()
	heard.Connections = slices.Clone(m.tally.result.Connections)
}
