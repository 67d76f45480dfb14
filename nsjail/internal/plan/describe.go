package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/rootfs"
)

// Describe writes the plan out for people. landlockABI is the host's.
func (p *Plan) Describe(landlockABI int) string {
	var out strings.Builder
	section := func(title string) { out.WriteString(title + ":\n") }
	line := func(format string, args ...any) {
		// Names may hold anything, line breaks included.
		out.WriteString("  " + strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", `\n`) + "\n")
	}

	section("command")
	words := make([]string, len(p.Spawn.Args))
	for i, arg := range p.Spawn.Args {
		words[i] = hostfs.Quote(arg)
	}
	line("%s", strings.Join(words, " "))
	line("in %s, as uid %d (uid %d on the host), with no capabilities and no_new_privs", p.Spawn.Dir, p.Setup.ID, p.Identity.UID)

	section("environment")
	for _, variable := range p.Spawn.Env {
		name, _, _ := strings.Cut(variable, "=")
		if slices.Contains(p.CallerEnv, name) {
			variable = name + " (from --env)" // it may be a secret
		}
		line("%s", variable)
	}

	section("namespaces")
	if p.Setup.Bare {
		line("none (waived), and so no mounts; the scratch space is a temporary folder")
	} else {
		line("%s", strings.Join(Namespaces, " "))
		section("mounts")
		overlaid := []string{"/"}
		switch root := &p.Setup.Root; {
		case root.WritableRoot:
			line("%-28s ephemeral overlay, writable", "/")
			overlaid = nil
		case root.OneScratchMount:
			kind := "tmpfs"
			if root.Layered {
				kind = "overlay"
			} else if root.SkeletonOnDisk {
				kind = "folder on disk"
			}
			line("%-28s ephemeral %s, which Landlock keeps read-only but for its scratch folders", "/", kind)
			overlaid = rootfs.Merged
		}
		for _, dir := range overlaid {
			line("%-28s ephemeral overlay, read-only", dir)
		}
		for _, entry := range p.Setup.Root.Entries {
			line("%v", entry)
		}
	}

	section("landlock")
	if p.Setup.Landlock == nil {
		line("none (waived)")
	} else {
		line("ABI %d; all else is denied", landlockABI)
		if caveat := landlock.Caveat(landlockABI); caveat != "" {
			line("%s", caveat)
		}
		for _, rule := range p.Setup.Landlock.Rules {
			line("%-28s %v", rule.Path, rule.Access)
		}
	}

	section("seccomp")
	line("%s, %d instructions", p.Profile, len(p.Spawn.Filter)/unix.SizeofSockFilter)
	switch {
	case p.Spawn.Guard == nil:
	case p.Setup.Bare && p.Profile != "none":
		line("a guard against sockets, System V IPC, tuning other processes, truncating by path, and set-id files")
	default:
		line("a guard against set-id files in writable shares")
	}
	if p.Spawn.DiskGuard != nil {
		line("a guard against reserving disk space")
	}
	if p.Spawn.InitFilters != nil {
		line("a shield for PID 1, which has an allow-list of its own")
	}

	section("limits")
	line("%-28s %s", "cgroup", p.Cgroup)
	enforcement := p.Limits.Enforcement(p.Lacks)
	for _, limit := range []struct {
		name, unit string
		value      float64
	}{
		{LimitMemory, " bytes", float64(p.Limits.MemoryBytes)},
		{LimitCPUs, "", p.Limits.CPUs},
		{LimitPids, "", float64(p.Limits.Pids)},
		{LimitDisk, " bytes", float64(p.Limits.DiskBytes)},
		{LimitTimeout, " s", Milliseconds(p.Limits.Timeout) / 1000},
		{LimitCPUTime, " s", Milliseconds(p.Limits.CPUTime) / 1000},
		{LimitOutput, " bytes", float64(p.Limits.OutputBytes)},
	} {
		if limit.value == 0 {
			line("%-28s none", limit.name)
		} else {
			line("%-28s %s%s (%s)", limit.name, strconv.FormatFloat(limit.value, 'f', -1, 64), limit.unit, enforcement[limit.name])
		}
	}
	if p.Limits.Truncate {
		line("%-28s %s", "truncate", "past the output limit, each stream's head and tail are kept")
	}

	list := func(title string, lines []string) {
		if len(lines) > 0 {
			section(title)
		}
		for _, text := range lines {
			line("%s", text)
		}
	}
	notes := p.Notes
	if dir := p.Setup.Root.Packaged; dir != "" {
		notes = append(slices.Clip(notes), "the overlay has what the host's packages installed in /etc and /var, as copied to "+dir)
	}
	list("also", notes)
	list("unconfined", p.Unconfined)
	list("warnings", p.Warnings)
	return out.String()
}
