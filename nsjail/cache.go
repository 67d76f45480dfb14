package nsjail

import "github.com/jail/jail/nsjail/internal/cache"

// resolveCaches follows the steps that hide files and that take an image's variables, since it must respect the one and override the other.
func (d *draft) resolveCaches() (err error) {
	d.caches, err = cache.Plan(d.mounts, d.policy.Caches)
	return err
}
