package nsjail

import "errors"

func (s *spec) resolveIsolation() error {
	if p := s.policy; p.Isolation != "" && p.Isolation != "native" {
		return errors.New("--isolation: not available in this version")
	}
	return nil
}
