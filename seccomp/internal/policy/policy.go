// Package policy states seccomp profiles as data. The launcher does not link
// it: it loads the programs compiled from it.
package policy

import (
	"strings"

	"golang.org/x/sys/unix"
)

// Profile gives every system call an action. The first rule that matches
// wins. Calls of a foreign architecture, or of x32, kill the process.
type Profile struct {
	Rules    []Rule
	Unlisted Action // for a known call that no rule matches
	Unknown  Action // for a number that package abi cannot name
	// OneTable leaves out the checks for a foreign architecture and for x32. It is
	// only for gVisor's kernel, which has one table of calls.
	OneTable bool
}

// Rule applies an action to calls whose arguments pass all its tests. A name
// that an architecture lacks is skipped there.
type Rule struct {
	Action Action
	Calls  []string
	When   []Test
}

// Action is a filter's return value, as the kernel encodes it.
type Action uint32

const (
	Allow  Action = unix.SECCOMP_RET_ALLOW
	Report Action = unix.SECCOMP_RET_USER_NOTIF // refused by the listener, with abi.ReportedErrno
	Kill   Action = unix.SECCOMP_RET_KILL_PROCESS
)

// Fail refuses a call without reporting it.
func Fail(errno unix.Errno) Action { return unix.SECCOMP_RET_ERRNO | Action(errno) }

// Test compares one 64-bit argument. Mask is for MaskedEqual and AnyBit only.
type Test struct {
	Arg         uint
	Op          Op
	Mask, Value uint64
}

// Op is an unsigned comparison.
type Op int

const (
	Equal Op = iota
	NotEqual
	Less
	LessOrEqual
	Greater
	GreaterOrEqual
	MaskedEqual // argument & Mask == Value & Mask
	AnyBit      // argument & Mask != 0
)

// Builtins returns every built-in profile, by the name of its program.
func Builtins() map[string]Profile {
	return map[string]Profile{
		"default":         defaultProfile(),
		"default-nosetid": withoutSetID(defaultProfile()),
		"strict":          strictProfile(),
		"strict-nosetid":  withoutSetID(strictProfile()),
		"nested-guard":    nestedGuard(),
		"setid-guard":     setIDGuard(),
		"host-guard":      hostGuard(),
	}
}

// denyList allows each known call that no rule matches. unknown is for the numbers that have no name.
func denyList(unknown Action, rules []Rule) Profile {
	return Profile{Rules: rules, Unlisted: Allow, Unknown: unknown}
}

func rule(action Action, calls string, when ...Test) Rule {
	return Rule{Action: action, Calls: strings.Fields(calls), When: when}
}

// is compares 32 bits: the kernel ignores the upper half of an int argument,
// so a test that read it could be dodged by filling it.
func is(arg uint, value uint32) Test { return masked(arg, 0xffffffff, value) }

func masked(arg uint, mask, value uint32) Test {
	return Test{Arg: arg, Op: MaskedEqual, Mask: uint64(mask), Value: uint64(value)}
}

func anyBit(arg uint, mask uint32) Test { return Test{Arg: arg, Op: AnyBit, Mask: uint64(mask)} }

// socketType masks the flags out of the second argument of socket and socketpair.
const socketType = 0xf
