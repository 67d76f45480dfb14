package nsjail

import (
	"maps"
	"slices"
)

// Denials lists what the session's commands have been refused so far, including
// those that still run.
func (s *Session) Denials() []Denial {
	if g := s.run.gateway; g != nil {
		s.catchUp(g)
	}
	// A refused call is answered before it is counted, under its command's lock.
	s.mutex.Lock()
	running := slices.Collect(maps.Values(s.running))
	s.mutex.Unlock()
	for _, m := range running {
		m.refusing.Lock()
		m.refusing.Unlock() //nolint:staticcheck // only waits
	}
	return s.run.denials.list()
}
