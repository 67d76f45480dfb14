package nsjail

import "errors"

func (s *spec) resolveTrace() error {
	if p := s.policy; p.Trace {
		return errors.New("--trace: not available in this version")
	}
	return nil
}
