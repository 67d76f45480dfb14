package nsjail

import "errors"

// A Connection sums up the traffic with one allowed destination.
type Connection struct {
	Host string `json:"host"`
}

func (s *spec) resolveNetwork() error {
	if p := s.policy; len(p.AllowHosts)+len(p.AddHosts)+len(p.Publish)+len(p.AllowPackages)+len(p.PackageFiles) > 0 {
		return errors.New("network access: not available in this version")
	}
	return nil
}
