package plan

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jail/jail/rootfs"
)

// Freeze returns the finished plan with its root. It empties the builder, so that no later edit can reach the plan.
func (b *Builder) Freeze(root rootfs.Plan) *Plan {
	frozen := b.Plan
	frozen.Setup.Root = root
	*b = Builder{}
	return &frozen
}

// AppendNew appends each item that the list does not yet have.
func AppendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// SetEnv sets a variable, unless the caller has.
func (b *Builder) SetEnv(name, value string) {
	if !slices.Contains(b.CallerEnv, name) {
		b.replaceEnv(name, value)
	}
}

func (b *Builder) replaceEnv(name, value string) {
	b.Spawn.Env = slices.DeleteFunc(b.Spawn.Env, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
	b.Spawn.Env = append(b.Spawn.Env, name+"="+value)
}

// HostLimits are the limits on the sandbox as a whole, which for an engine or a session are not the program's.
func (p *Plan) HostLimits() Limits {
	limits := p.Limits
	if p.Engine != nil {
		limits = p.Engine.widen(limits)
	}
	if p.Resident {
		limits.Timeout, limits.CPUTime = 0, 0
	}
	return limits
}

// Enforcement says, by name, how each limit is kept where the cgroup lacks some controllers.
func (l Limits) Enforcement(lacks []string) map[string]string {
	how := func(limited bool, controller string, otherwise Enforcement) string {
		switch {
		case !limited:
			return string(ByNothing)
		case controller == "" || slices.Contains(lacks, controller):
			return string(otherwise)
		}
		return string(ByKernel)
	}
	return map[string]string{
		LimitMemory:  how(l.MemoryBytes > 0, MemoryController, ByPolling),
		LimitCPUs:    how(l.CPUs > 0, CPUController, ByNothing), // the program may widen its affinity
		LimitPids:    how(l.Pids > 0, PidsController, ByKernel), // RLIMIT_NPROC
		LimitDisk:    how(l.DiskBytes > 0, "", l.Disk),
		LimitTimeout: how(l.Timeout > 0, "", ByPolling),
		LimitCPUTime: how(l.CPUTime > 0, "", ByPolling),
		LimitOutput:  how(l.OutputBytes > 0, "", ByPolling),
	}
}

// Milliseconds rounds a duration up to a whole microsecond.
func Milliseconds(d time.Duration) float64 { return math.Ceil(float64(d)/1e3) / 1e3 }

// maxVariables keeps short the steps that look each variable up among the others.
const maxVariables = 5000

// AddCallerEnv sets the variables of --env: NAME=VALUE, or NAME for the caller's own value.
func (b *Builder) AddCallerEnv(variables []string) error {
	if len(variables) > maxVariables {
		return fmt.Errorf("--env is given %d times, and the limit is %d; put the values in a file, and bring that with --in", len(variables), maxVariables)
	}
	for _, variable := range variables {
		name, value, set := strings.Cut(variable, "=")
		if name == "" {
			return fmt.Errorf("--env %q names no variable; write NAME or NAME=VALUE", variable)
		}
		if !set {
			value, set = os.LookupEnv(name)
		}
		b.CallerEnv = append(b.CallerEnv, name)
		if set {
			b.Spawn.Env = append(b.Spawn.Env, name+"="+value)
		}
	}
	b.Spawn.Env = lastOfEachName(b.Spawn.Env)
	return nil
}

// lastOfEachName drops the variables that a later one replaces.
func lastOfEachName(env []string) (kept []string) {
	seen := map[string]bool{}
	for _, variable := range slices.Backward(env) {
		if name, _, _ := strings.Cut(variable, "="); !seen[name] {
			seen[name] = true
			kept = append(kept, variable)
		}
	}
	slices.Reverse(kept)
	return kept
}
