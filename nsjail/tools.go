package nsjail

import "errors"

func (s *spec) resolveTools() error {
	if p := s.policy; len(p.Tools) > 0 {
		return errors.New("--tool: not available in this version")
	}
	return nil
}
