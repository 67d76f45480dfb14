package calls

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/seccomp"
)

// ringCalls are of no use apart, so allowing one allows all.
var ringCalls = []string{"io_uring_setup", "io_uring_enter", "io_uring_register"}

// Allow adds calls to a plan's built-in profile.
func Allow(b *plan.Builder, names []string) error {
	if !seccomp.IsBuiltin(b.Profile) {
		return fmt.Errorf("--allow-syscall adds to the profile default or strict, and this run's is %s; drop one of the flags", b.Profile)
	}
	for _, name := range names {
		if !seccomp.IsCall(name) {
			return fmt.Errorf("--allow-syscall %.64q: this architecture has no such call; give one name as syscalls(2) spells it, such as perf_event_open", name)
		} else if reason := Objection(&b.Plan, name); reason != "" {
			return fmt.Errorf("--allow-syscall %s would undo another layer: %s", name, reason)
		}
		if seccomp.AlwaysAllows(b.Spawn.Filter, name) {
			continue // adding it would also lift what a session's PID 1 refuses on top of the profile
		}
		b.AllowedCalls = plan.AppendNew(b.AllowedCalls, name)
		if slices.Contains(ringCalls, name) {
			b.AllowedCalls = plan.AppendNew(b.AllowedCalls, ringCalls...)
			b.Unconfine("what the program asks of io_uring passes no filter, so it can open a socket of any family")
		}
	}
	if len(b.AllowedCalls) > 0 {
		b.Unconfine("the system calls that --allow-syscall adds: " + strings.Join(b.AllowedCalls, ", "))
	}
	b.Spawn.Filter = seccomp.Allowing(b.AllowedCalls, b.Spawn.Filter)
	return nil
}

// Objection says why a call cannot be added to a plan's profile, or is empty.
func Objection(p *plan.Plan, name string) string {
	const setIDFiles = "it could leave a set-id file on the host"
	switch {
	case seccomp.Objection(name) != "":
		return seccomp.Objection(name)
	case p.WritesToHost && !seccomp.AlwaysAllows(seccomp.SetIDGuard(), name):
		return setIDFiles + "; share with --cow in place of --rw"
	case p.Setup.Bare && !seccomp.AlwaysAllows(seccomp.HostGuard(), name):
		return "only a namespace would keep it from the host; drop --without namespaces"
	case p.Spawn.DiskGuard != nil && (slices.Contains(ringCalls, name) || !seccomp.AlwaysAllows(p.Spawn.DiskGuard, name)):
		return "it could fill the disk before --disk is next polled; drop --keep"
	}
	return ""
}

// AskOfRenames has the listener hear of each rename, if there is an overlay whose folders it must prepare.
func AskOfRenames(b *plan.Builder, hasOverlay bool) {
	names := slices.DeleteFunc([]string{"rename", "renameat", "renameat2"}, func(name string) bool { return !seccomp.IsCall(name) })
	isRefused := func(name string) bool { return !seccomp.AlwaysAllows(b.Spawn.Filter, name) }
	if hasOverlay && (seccomp.IsBuiltin(b.Profile) || !slices.ContainsFunc(names, isRefused)) {
		b.AsksRename, b.Spawn.FilterPrefix = true, append(b.Spawn.FilterPrefix, seccomp.Asking(names)...)
	}
}
