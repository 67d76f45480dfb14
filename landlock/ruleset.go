package landlock

import (
	"fmt"
	"os"

	golandlock "github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
)

// ABI returns the Landlock version that a ruleset will have here.
func ABI() (int, error) {
	abi, err := ll.LandlockGetABIVersion()
	if err != nil {
		return 0, os.NewSyscallError("find Landlock", err)
	}
	return min(abi, len(presets())), nil
}

// Caveat says what breaks for ordinary programs under an ABI and, after a
// semicolon, what to do. It is empty where nothing does.
func Caveat(abi int) string {
	// ABI 2 added the right to reparent a file, which until then is always denied.
	if abi != 1 {
		return ""
	}
	return "under Landlock ABI 1 no file can be renamed or linked into another folder (EXDEV, invalid cross-device link), " +
		"which breaks some build tools; use Linux 5.19 or later, or waive the layer with --without landlock"
}

// presets lists go-landlock's configurations by ABI, from 1.
func presets() []golandlock.Config {
	return []golandlock.Config{
		golandlock.V1, golandlock.V2, golandlock.V3, golandlock.V4, golandlock.V5, golandlock.V6,
		golandlock.V7, golandlock.V8, golandlock.V9, golandlock.V10, golandlock.V11,
	}
}

// Ruleset opens the policy's paths and returns a descriptor for
// landlock_restrict_self, with the ABI that it enforces.
func (p Policy) Ruleset() (fd, abi int, err error) {
	if abi, err = ABI(); err != nil {
		return -1, 0, err
	}
	// The presets' network rights are left out: they would cut the private loopback.
	preset := presets()[abi-1]
	config := golandlock.Config{HandledAccessFS: preset.HandledAccessFS, Scoped: preset.Scoped}
	rightsOf := [...]golandlock.AccessFSSet{List: ll.AccessFSReadDir, Read: readRights, Device: deviceRights, Write: writeRights}
	rules := make([]golandlock.Rule, 0, len(p.Rules))
	for _, rule := range p.Rules {
		info, err := os.Stat(rule.Path)
		if err != nil {
			continue
		}
		rights := rightsOf[rule.Access] & config.HandledAccessFS
		if !info.IsDir() {
			rights &= fileRights
		}
		rules = append(rules, golandlock.PathAccess(rights, rule.Path))
	}
	if fd, _, err = config.NewRulesetFD(rules...); err != nil {
		return -1, 0, os.NewSyscallError("build the Landlock ruleset", err)
	}
	if fd < 0 {
		return -1, 0, fmt.Errorf("build the Landlock ruleset: ABI %d would enforce nothing", abi)
	}
	return fd, abi, nil
}
