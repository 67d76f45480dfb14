package flags

import (
	"time"

	"github.com/jail/jail/nsjail"
)

// Table lists the policy's flags in the order that help shows them.
func Table() []Flag {
	type policy = nsjail.Policy
	sizeWithUnit := func(text string) (int64, error) { return ParseSize(text, true) }
	size := func(text string) (int64, error) { return ParseSize(text, false) }
	return []Flag{
		{"Files", "ro", "r", "SRC[:DST]", "share a host path, read-only", true,
			list(func(p *policy) *[]nsjail.Share { return &p.ReadOnly }, parseShare)},
		{"Files", "rw", "w", "SRC[:DST]", "share a host path, writable and unreviewed", true,
			list(func(p *policy) *[]nsjail.Share { return &p.Writable }, parseShare)},

		{"Program", "env", "", "NAME[=VALUE]", "pass on or set a variable", true,
			list(func(p *policy) *[]string { return &p.Env }, parseText)},
		{"Program", "chdir", "C", "DIR", "the folder to start in", false,
			one(func(p *policy) *string { return &p.Dir }, parseText)},

		{"Limits", "memory", "m", "SIZE", "memory (2G)", false,
			limit(func(p *policy) *int64 { return &p.Memory }, sizeWithUnit)},
		{"Limits", "timeout", "t", "DUR", "wall time (10m)", false,
			limit(func(p *policy) *time.Duration { return &p.Timeout }, ParseDuration)},
		{"Limits", "cpus", "", "N", "processors (2)", false,
			limit(func(p *policy) *float64 { return &p.CPUs }, parseCPUs)},
		{"Limits", "pids", "", "N", "processes and threads (512)", false,
			limit(func(p *policy) *int { return &p.Pids }, parseCount)},
		{"Limits", "disk", "", "SIZE", "scratch space (1G)", false,
			limit(func(p *policy) *int64 { return &p.Disk }, sizeWithUnit)},
		{"Limits", "cpu-time", "", "DUR", "CPU time, summed over all processes (none)", false,
			limit(func(p *policy) *time.Duration { return &p.CPUTime }, ParseDuration)},
		{"Limits", "max-output", "", "SIZE", "output per stream (none; 1M with --json)", false,
			limit(func(p *policy) *int64 { return &p.MaxOutput }, size)},

		{"Layers", "without", "", "LAYER", "waive landlock, seccomp or cgroup", true,
			layers(func(p *policy) *[]nsjail.Layer { return &p.Without })},
		{"Layers", "require", "", "LAYER", "refuse to run without a layer", true,
			layers(func(p *policy) *[]nsjail.Layer { return &p.Require })},
	}
}
