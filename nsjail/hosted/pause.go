package hosted

import (
	"github.com/containerd/cgroups/v3/cgroup2"

	"github.com/jail/jail/nsjail"
)

// Pause freezes every process until Resume or Close. Commands that are started meanwhile wait.
func (s *Session) Pause() error {
	_ = s.backend.WhileOpen(s.backend.Flush) // for a snapshot meanwhile, but a guest must not be able to refuse a pause
	return s.withFreezer((*cgroup2.Manager).Freeze, s.backend.Pause)
}

// Resume does nothing unless the session is paused.
func (s *Session) Resume() error {
	return s.withFreezer((*cgroup2.Manager).Thaw, func() error { s.backend.Resume(); return nil })
}

// withFreezer uses the session's cgroup only on version 2. Not even SIGKILL ends a process
// that version 1 has frozen, so those would outlive a server that was killed.
func (s *Session) withFreezer(use func(*cgroup2.Manager) error, otherwise func() error) error {
	return s.backend.WhileOpen(func() error {
		folder, v2 := s.backend.CgroupFolder("memory")
		if folder == "" || !v2 {
			return otherwise()
		}
		group, err := loadV2(folder)
		if err != nil {
			return err
		}
		return use(group)
	})
}

// Close is [nsjail.Session.Close]. It thaws the cgroup first, since PID 1 may be waiting for a command that was born frozen.
func (s *Session) Close() (*nsjail.Result, error) {
	_ = s.withFreezer((*cgroup2.Manager).Thaw, func() error { return nil })
	return s.Session.Close()
}

// EndProcesses returns once the session has none. It must not be paused.
func (s *Session) EndProcesses() error { return s.backend.WhileOpen(s.backend.EndProcesses) }
