package nsjail

import "errors"

func (s *spec) resolveSecrets() error {
	if p := s.policy; len(p.Hide) > 0 {
		return errors.New("--hide: not available in this version")
	}
	return nil
}
