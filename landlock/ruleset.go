package landlock

import (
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

// presets lists go-landlock's configurations by ABI, from 1.
func presets() []golandlock.Config {
	return []golandlock.Config{
		golandlock.V1, golandlock.V2, golandlock.V3, golandlock.V4, golandlock.V5, golandlock.V6,
		golandlock.V7, golandlock.V8, golandlock.V9, golandlock.V10, golandlock.V11,
	}
}

// A Ruleset is a policy in the terms of this kernel's system calls.
type Ruleset struct {
	ABI int
	// Attr is for landlock_create_ruleset(2).
	Attr   ll.RulesetAttr
	Grants []Grant
}

// A Grant has the rights for landlock_add_rule(2), if its path is a folder and if it is not.
type Grant struct {
	Path         string
	Folder, File uint64
}

func (p Policy) Ruleset() (*Ruleset, error) {
	abi, err := ABI()
	if err != nil {
		return nil, err
	}
	// The presets' network rights are left out: they would cut the private loopback.
	preset := presets()[abi-1]
	r := &Ruleset{ABI: abi, Attr: ll.RulesetAttr{HandledAccessFS: uint64(preset.HandledAccessFS), Scoped: uint64(preset.Scoped)}}
	rightsOf := [...]uint64{List: ll.AccessFSReadDir, Read: readRights, Device: deviceRights, Write: writeRights, Edit: editRights}
	for _, rule := range p.Rules {
		rights := rightsOf[rule.Access] & r.Attr.HandledAccessFS
		r.Grants = append(r.Grants, Grant{rule.Path, rights, rights & fileRights})
	}
	return r, nil
}
