package nsjail

import "errors"

func (s *spec) resolveAudit() error {
	if p := s.policy; p.Audit != "" {
		return errors.New("--audit: not available in this version")
	}
	return nil
}
