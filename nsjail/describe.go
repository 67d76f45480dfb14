package nsjail

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/wire"
)

// describe writes out the very data that a run would send to PID 1.
func (s *spec) describe() (string, error) {
	limiter, err := findLimiter(s, cgroup.Probe)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	section := func(title string) { out.WriteString(title + ":\n") }
	line := func(format string, args ...any) {
		// Names may hold anything, line breaks included.
		out.WriteString("  " + strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", `\n`) + "\n")
	}

	section("command")
	words := make([]string, len(s.spawn.Args))
	for i, arg := range s.spawn.Args {
		words[i] = shellQuote(arg)
	}
	line("%s", strings.Join(words, " "))
	line("in %s, as uid %d (uid %d on the host), with no capabilities and no_new_privs", s.spawn.Dir, s.setup.ID, s.identity.uid)

	section("environment")
	for _, variable := range s.spawn.Env {
		name, _, _ := strings.Cut(variable, "=")
		if s.setsVariable(name) {
			variable = name + " (from --env)" // it may be a secret
		}
		line("%s", variable)
	}

	section("namespaces")
	if s.setup.Bare {
		line("none (waived), and so no mounts; the scratch space is a temporary folder")
	} else {
		line("%s", strings.Join(s.namespaceNames(), " "))
		section("mounts")
		line("%-28s ephemeral overlay, read-only", "/")
		for _, entry := range s.setup.Root.Entries {
			line("%v", entry)
		}
	}

	section("landlock")
	if s.setup.Landlock == nil {
		line("none (waived)")
	} else {
		abi, err := landlock.ABI()
		if err != nil {
			return "", fmt.Errorf("%w: %s", err, advise(wire.StepLandlock, 0))
		}
		line("ABI %d; all else is denied", abi)
		if caveat := landlock.Caveat(abi); caveat != "" {
			line("%s", caveat)
		}
		for _, rule := range s.setup.Landlock.Rules {
			line("%-28s %v", rule.Path, rule.Access)
		}
	}

	section("seccomp")
	line("%s, %d instructions", s.profile, len(s.spawn.Filter)/unix.SizeofSockFilter)
	switch {
	case s.spawn.Guard == nil:
	case s.setup.Bare && !s.waives(Seccomp):
		line("a guard against sockets, System V IPC, tuning other processes, truncating by path, and set-id files")
	default:
		line("a guard against set-id files in writable shares")
	}
	if s.spawn.DiskGuard != nil {
		line("a guard against reserving disk space")
	}
	if s.spawn.InitFilters != nil {
		line("a shield for PID 1, which has an allow-list of its own")
	}

	section("limits")
	line("%-28s %s", "cgroup", limiter.version())
	enforcement := limiter.enforcement()
	for _, limit := range []struct {
		name, unit string
		value      float64
	}{
		{limitMemory, " bytes", float64(s.limits.MemoryBytes)},
		{limitCPUs, "", s.limits.CPUs},
		{limitPids, "", float64(s.limits.Pids)},
		{limitDisk, " bytes", float64(s.limits.DiskBytes)},
		{limitTimeout, " s", s.limits.TimeoutMS / 1000},
		{limitCPUTime, " s", s.limits.CPUTimeMS / 1000},
		{limitOutput, " bytes", float64(s.limits.MaxOutputBytes)},
	} {
		if limit.value == 0 {
			line("%-28s none", limit.name)
		} else {
			line("%-28s %s%s (%s)", limit.name, strconv.FormatFloat(limit.value, 'f', -1, 64), limit.unit, enforcement[limit.name])
		}
	}

	list := func(title string, lines []string) {
		if len(lines) > 0 {
			section(title)
		}
		for _, text := range lines {
			line("%s", text)
		}
	}
	list("also", s.notes)
	list("unconfined", s.unconfined)
	list("warnings", s.warnings)
	return out.String(), nil
}

func (s *spec) setsVariable(name string) bool {
	for _, variable := range s.policy.Env {
		if variable == name || strings.HasPrefix(variable, name+"=") {
			return true
		}
	}
	return false
}
