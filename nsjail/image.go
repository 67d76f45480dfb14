package nsjail

import "errors"

func (s *spec) resolveImage() error {
	if p := s.policy; p.Image != "" {
		return errors.New("--image: not available in this version")
	}
	return nil
}
