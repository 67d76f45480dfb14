package nsjail

import "errors"

func (s *spec) resolvePackages(*network) error {
	if len(s.policy.AllowPackages)+len(s.policy.PackageFiles) > 0 {
		return errors.New("--allow-package: not available in this version")
	}
	return nil
}
