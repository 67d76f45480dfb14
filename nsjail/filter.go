package nsjail

import (
	"cmp"
	"errors"
	"slices"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// writesToHost reports whether the program's files land on the host as they are.
func (s *spec) writesToHost() bool {
	return slices.ContainsFunc(s.shares, func(share rootfs.Entry) bool { return share.Kind == rootfs.Share && share.Writable })
}

// resolveSeccomp picks the filter. In a writable share the program owns what
// the caller owns, so set-id files are refused even when seccomp is waived.
func (s *spec) resolveSeccomp() error {
	if s.waives(Seccomp) {
		s.profile = "none"
		if s.writesToHost() {
			s.spawn.Guard = seccomp.SetIDGuard()
		}
		return nil
	}
	s.profile = cmp.Or(s.policy.Seccomp, "default")
	var builtin bool
	if s.spawn.Filter, builtin = seccomp.Builtin(s.profile, s.writesToHost()); !builtin {
		return errors.New("--seccomp FILE is not available in this version")
	}
	return nil
}
