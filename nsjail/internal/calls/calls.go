// Package calls answers the system calls that a program's filter sends to its listener.
//
// Most are refused. A few are helped along, where the kernel would show the program
// that it is in a sandbox. Every argument is hostile, and may change while it is read.
package calls

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/seccomp"
)

// A Server answers the calls of one process and its descendants.
type Server struct {
	Plan    *plan.Plan
	Process *plan.Process
	// Watch, if set, is told of each path that the program looks up. [seccomp.Watching] must have made the filter.
	Watch func(seccomp.Lookup)
	// AsRoot says that [seccomp.AsRoot] made the filter.
	AsRoot bool
}

// Answer takes one call from a listener that is ready, and returns its denial if it was refused.
func (s Server) Answer(listener int) *wire.Denial {
	call, _ := seccomp.Receive(listener)
	if call == nil || s.serve(call) {
		return nil
	} else if what := call.Refuse(); what != "" {
		return &wire.Denial{Kind: "syscall", What: what, Hint: s.hint(call)}
	}
	return nil
}

// serve reports whether it has answered the call.
func (s Server) serve(call *seccomp.Call) bool {
	switch call.Name {
	case "sysinfo":
		if s.Plan.AsksSysinfo && !s.showMemoryLimit(call) {
			call.Continue()
		}
		return s.Plan.AsksSysinfo
	case "getresuid", "getresgid":
		if s.AsRoot && !call.ReturnRootIDs() {
			call.Continue()
		}
		return s.AsRoot
	case "rename", "renameat", "renameat2":
		if s.Plan.AsksRename {
			s.prepareRename(call)
			call.Continue()
		}
		return s.Plan.AsksRename
	case "chmod", "fchmod", "fchmodat", "fchmodat2":
		// A built-in profile sends only those that set a set-id bit. Another may mean to refuse them all.
		return seccomp.IsBuiltin(s.Process.Profile) && s.setGroupID(call)
	}
	if s.Watch == nil {
		return false
	}
	lookup, watched := call.Lookup()
	if watched {
		if lookup.Path != "" {
			s.Watch(lookup)
		}
		call.Continue()
	}
	return watched
}

// showMemoryLimit gives the limit as the machine's memory. The C library's sysconf asks
// this way, and the JVM, .NET, sort and many more size themselves by its answer.
func (s Server) showMemoryLimit(call *seccomp.Call) bool {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return false
	}
	limit := uint64(s.Process.Limits.MemoryBytes) / uint64(info.Unit)
	if limit == 0 || limit >= info.Totalram {
		return false
	}
	info.Totalram, info.Freeram = limit, limit
	info.Sharedram, info.Bufferram, info.Totalswap, info.Freeswap = 0, 0, 0, 0
	return call.ReturnSysinfo(&info)
}

// hint is the flag under which a refused call would work, or empty if there is none.
func (s Server) hint(call *seccomp.Call) string {
	profile := s.Process.Profile
	if !seccomp.IsBuiltin(profile) || call.Name == "" || seccomp.NeedsCapability(call.Name) {
		return ""
	}
	// A command that has tightened its session's profile cannot add to it.
	if profile == s.Plan.Profile && Objection(s.Plan, call.Name) == "" {
		return "--allow-syscall " + call.Name
	}
	if wider, _ := seccomp.Builtin("default", s.Plan.WritesToHost); seccomp.Allows(wider, call.Name, call.Args) {
		return "--seccomp default"
	}
	return ""
}
