// Package landlock turns a list of paths into a Landlock ruleset.
//
// It handles every file right that the running kernel knows and never settles
// for less silently: the caller gets a descriptor and the ABI in force, or an
// error.
//
// It is not an API, and may change in any release. Use package nsjail.
package landlock

import (
	"fmt"
	"os"

	golandlock "github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
)

// Access is what a Rule allows beneath its path.
type Access int

// The kinds of access.
const (
	// List allows listing folders.
	List Access = iota
	// Read allows listing, reading and executing.
	Read
	// Device allows reading, writing and controlling what is already there.
	Device
	// Write allows everything but making devices and reaching sockets that
	// were made outside.
	Write
)

func (a Access) String() string { return [...]string{"list", "read", "device", "write"}[a] }

// A Rule allows access beneath a path. A path that does not exist allows nothing.
type Rule struct {
	Path   string
	Access Access
}

// A Policy denies all file access that its rules do not allow. From ABI 6 it
// also keeps signals and abstract sockets among the processes under it.
type Policy struct {
	Rules []Rule
}

const (
	readRights   = ll.AccessFSReadDir | ll.AccessFSReadFile | ll.AccessFSExecute
	deviceRights = ll.AccessFSReadDir | ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev
	writeRights  = readRights | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSRefer |
		ll.AccessFSRemoveDir | ll.AccessFSRemoveFile | ll.AccessFSMakeDir | ll.AccessFSMakeReg |
		ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym
	// fileRights are the only ones that a rule on a file may carry.
	fileRights = ll.AccessFSReadFile | ll.AccessFSExecute | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev
)

func (a Access) rights() golandlock.AccessFSSet {
	return [...]golandlock.AccessFSSet{ll.AccessFSReadDir, readRights, deviceRights, writeRights}[a]
}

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
	rules := make([]golandlock.Rule, 0, len(p.Rules))
	for _, rule := range p.Rules {
		info, err := os.Stat(rule.Path)
		if err != nil {
			continue
		}
		rights := rule.Access.rights() & config.HandledAccessFS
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
