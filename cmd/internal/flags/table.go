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
		{"Files", "cow", "", "DIR[:DST]", "share a folder, copy-on-write", true,
			list(func(p *policy) *[]nsjail.Share { return &p.CopyOnWrite }, parseShare)},
		{"Files", "keep", "", "", "hold its changes for jailctl diff and apply", false,
			one(func(p *policy) *bool { return &p.Keep }, parseSwitch)},
		{"Files", "in", "", "SRC[:NAME]", "a private copy, under /sandbox", true,
			list(func(p *policy) *[]nsjail.Share { return &p.Inputs }, parseShare)},
		{"Files", "out", "", "DIR", "bring back what is left in /out", false,
			one(func(p *policy) *string { return &p.OutDir }, parseText)},
		{"Files", "tool", "", "NAME", "share the toolchain that NAME belongs to", true,
			list(func(p *policy) *[]string { return &p.Tools }, parseText)},
		{"Files", "hide", "", "PATH", "hide a path in a share", true,
			list(func(p *policy) *[]string { return &p.Hide }, parseText)},
		{"Files", "allow-secrets", "", "", "show credential files; allow sharing a home folder", false,
			one(func(p *policy) *bool { return &p.AllowSecrets }, parseSwitch)},

		{"Network", "allow-host", "", "HOST[:PORT]", "allow a destination; *.example.com matches subdomains", true,
			list(func(p *policy) *[]string { return &p.AllowHosts }, parseText)},
		{"Network", "add-host", "", "NAME:ADDR", "pin a name's address", true,
			list(func(p *policy) *[]string { return &p.AddHosts }, parseText)},
		{"Network", "publish", "", "[HOSTPORT:]PORT", "serve a port on the host's loopback", true,
			list(func(p *policy) *[]string { return &p.Publish }, parseText)},
		{"Network", "allow-package", "", "KIND:NAME[@VERSION]", "allow a pypi, npm or go package", true,
			addPackage},
		{"Network", "allow-packages", "", "FILE", "allow a requirements.txt, package-lock.json or go.sum", true,
			list(func(p *policy) *[]string { return &p.PackageFiles }, parseText)},

		{"Program", "policy", "", "FILE", "read flags from a TOML file; those given here win", true,
			func(p *policy, name string) error { _, err := loadPolicyFile(p, name); return err }},
		{"Program", "env", "", "NAME[=VALUE]", "pass on or set a variable", true,
			list(func(p *policy) *[]string { return &p.Env }, parseText)},
		{"Program", "chdir", "C", "DIR", "the folder to start in", false,
			one(func(p *policy) *string { return &p.Dir }, parseText)},
		{"Program", "image", "", "NAME", "use an image as the root", false,
			one(func(p *policy) *string { return &p.Image }, parseText)},
		{"Program", "session", "", "ID", "run in a lasting sandbox", false,
			one(func(p *policy) *string { return &p.Session }, parseText)},
		{"Program", "scan", "", "", "refuse inputs that jailctl scan flags", false,
			one(func(p *policy) *bool { return &p.Scan }, parseSwitch)},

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

		{"Layers", "isolation", "", "LEVEL", "native, gvisor or wasm", false,
			one(func(p *policy) *string { return &p.Isolation }, parseText)},
		{"Layers", "seccomp", "", "PROFILE", "default, strict, or a file in Docker's format", false,
			one(func(p *policy) *string { return &p.Seccomp }, parseText)},
		{"Layers", "without", "", "LAYER", "waive namespaces, landlock, seccomp or cgroup", true,
			layers(func(p *policy) *[]nsjail.Layer { return &p.Without })},
		{"Layers", "require", "", "LAYER", "refuse to run without a layer", true,
			layers(func(p *policy) *[]nsjail.Layer { return &p.Require })},

		{"Reporting", "audit", "", "FILE|off", "where runs are logged", false,
			one(func(p *policy) *string { return &p.Audit }, parseText)},
		{"Reporting", "trace", "", "", "report host paths that were wanted but not shared", false,
			one(func(p *policy) *bool { return &p.Trace }, parseSwitch)},
	}
}
