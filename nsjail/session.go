package nsjail

import "errors"

func (s *spec) resolveSession() error {
	if p := s.policy; p.Session != "" {
		return errors.New("--session: not available in this version")
	}
	return nil
}
