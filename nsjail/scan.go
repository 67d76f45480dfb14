package nsjail

import "errors"

func (s *spec) resolveScan() error {
	if p := s.policy; p.Scan {
		return errors.New("--scan: not available in this version")
	}
	return nil
}
