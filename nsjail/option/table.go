package option

import (
	"time"
)

// A Kind says how an option is written on a command line.
type Kind int

// The kinds of option. For a limit, a written 0 stands for nsjail.Unlimited.
const (
	Switch   Kind = iota + 1
	Text          // one string
	Texts         // a string for each use of the flag
	Packages      // like Texts, but only the mirror bounds their number
	Shares        // SRC[:DST] for each use of the flag
	Layers        // names separated by commas
	Size          // a limit in bytes, which must have a unit
	Bytes         // a limit in bytes, which may have a unit
	Duration      // a limit in time
	CPUs          // a limit in processors, perhaps a fraction
	Count         // a limit that is a whole number
	Files         // a map from name to content
)

// Features is a set of things that a backend can do.
type Features uint

const (
	// Basics are shares, copies, variables, limits and the log.
	Basics Features = 1 << iota
	// Mounts are views that only a mount namespace can give.
	Mounts
	Network
	Sessions
	Trace
	Scan
	// Engines run the program under another kernel or a virtual machine.
	Engines
	// Machine says that there is a virtual machine monitor to choose.
	Machine
	// Syscalls says that the program makes system calls of its own.
	Syscalls
	// Layering builds a sandbox's files on layers that jail stores.
	Layering
)

// A PathUse says what jail does with the host paths in an option.
type PathUse int

// The uses of a path. An option that holds none has the zero value.
const (
	// Granted is a path that the program gets, or whose content decides what it gets.
	Granted PathUse = iota + 1
	// Program is like Granted if it has a slash, and is otherwise a name on PATH.
	Program
	// Internal is a path that only jail reads or writes.
	Internal
)

// A LogForm says how much of an option's value reaches the log.
type LogForm int

// The forms in the log. An option with the zero value is not logged.
const (
	Whole        LogForm = iota + 1
	AsLimit              // among the limits, with its default filled in
	NameOnly             // the NAME of NAME=VALUE, since the value may be a secret
	NoLogin              // an address, without what precedes its last @
	NoURLAuth            // without the user and password of any URL
	NoQuery              // like NoURLAuth, and without any query
	IfSecretName         // NAME@HOST, if it is well formed; a mistaken one may be the key itself
	Digests              // each name, with the SHA-256 of its content
)

var layerNames = []string{"namespaces", "landlock", "seccomp", "cgroup"}

// Table has a row for each field of a policy, in the order of --help.
var Table = []Option{
	{Field: "ReadOnly", Name: "ro", Kind: Shares, Needs: Basics, Path: Granted, Log: Whole,
		Group: "Files", Short: "r", Value: "SRC[:DST]", Help: "share a host path, read-only"},
	{Field: "Writable", Name: "rw", Kind: Shares, Needs: Basics, Path: Granted, Log: Whole,
		Group: "Files", Short: "w", Value: "SRC[:DST]", Help: "share a host path, writable and unreviewed"},
	{Field: "CopyOnWrite", Name: "cow", Kind: Shares, Needs: Mounts, Path: Granted, Log: Whole,
		Group: "Files", Value: "DIR[:DST]", Help: "share a folder, copy-on-write"},
	{Field: "Keep", Name: "keep", Kind: Switch, Needs: Basics, Log: Whole,
		Group: "Files", Help: "hold its changes for jailctl diff and apply"},
	{Field: "Gitignore", Name: "gitignore", Kind: Switch, Needs: Basics, Log: Whole,
		Group: "Files", Help: "leave out of the changes what git ignores"},
	{Field: "Exclude", Name: "exclude", Kind: Texts, Needs: Basics, Log: Whole,
		Group: "Files", Value: "GLOB", Help: "leave out of the changes what matches"},
	{Field: "Caches", Name: "cache", Kind: Texts, Needs: Layering, Log: Whole,
		Group: "Files", Value: "NAME[:DST]", Help: "keep a folder, or a tool's cache, for this project"},
	{Field: "From", Name: "from", Kind: Text, Needs: Layering, Log: Whole,
		Group: "Files", Value: "NAME|ID", Help: "start from a snapshot, or from kept changes"},
	{Field: "WritableRoot", Name: "writable-root", Kind: Switch, Needs: Layering, Log: Whole,
		Group: "Files", Help: "let the root be written to, for this run"},
	{Field: "DiskBacked", Name: "disk-backed", Kind: Switch, Needs: Layering, Log: Whole,
		Group: "Files", Help: "put scratch space on disk, not in memory"},
	{Field: "Inputs", Name: "in", Kind: Shares, Needs: Basics, Path: Granted, Log: Whole,
		Group: "Files", Value: "SRC[:NAME]", Help: "a private copy, under /sandbox"},
	{Field: "OutDir", Name: "out", Kind: Text, Needs: Mounts, Path: Granted, Log: Whole,
		Group: "Files", Value: "DIR", Help: "bring back what is left in /out"},
	{Field: "Tools", Name: "tool", Kind: Texts, Needs: Basics, Path: Program, Log: Whole,
		Group: "Files", Value: "NAME", Help: "share the toolchain that NAME belongs to"},
	{Field: "Hide", Name: "hide", Kind: Texts, Needs: Basics, Path: Internal, Log: Whole,
		Group: "Files", Value: "PATH", Help: "hide a path in a share"},
	{Field: "AllowSecrets", Name: "allow-secrets", Kind: Switch, Needs: Basics, Log: Whole,
		Group: "Files", Help: "show credential files; allow sharing a home folder"},
	{Field: "Files", Name: "files", Kind: Files, Needs: Basics, Log: Digests},
	{Field: "CaptureOutputs", Name: "outputs", Kind: Switch, Needs: Mounts, Log: Whole},
	// A command's policy file can only tighten a session, so it needs no protection there.
	{Field: "Protect", Name: "protect", Kind: Texts, Needs: Basics, PerCommand: true, Log: Whole},

	{Field: "AllowHosts", Name: "allow-host", Kind: Texts, Needs: Network, Log: NoLogin,
		Group: "Network", Value: "HOST[:PORT]", Help: "allow a destination; *.example.com matches subdomains"},
	{Field: "AllowURLs", Name: "allow-url", Kind: Texts, Needs: Network, Log: NoQuery,
		Group: "Network", Value: "'[METHOD,…] URL'", Help: "allow only such requests to that host"},
	{Field: "AllowInternet", Name: "allow-internet", Kind: Switch, Needs: Network, Log: Whole,
		Group: "Network", Help: "allow every public address"},
	{Field: "Secrets", Name: "secret", Kind: Texts, Needs: Network, Log: IfSecretName,
		Group: "Network", Value: "NAME@HOST[:PORT]", Help: "let HOST have a variable that the program never sees"},
	{Field: "AddHosts", Name: "add-host", Kind: Texts, Needs: Network, Log: NoLogin,
		Group: "Network", Value: "NAME:ADDR", Help: "pin a name's address"},
	{Field: "Publish", Name: "publish", Kind: Texts, Needs: Network, Log: Whole,
		Group: "Network", Value: "[HOSTPORT:]PORT", Help: "serve a port on the host's loopback"},
	{Field: "AllowPackages", Name: "allow-package", Kind: Packages, Needs: Network, Log: NoURLAuth,
		Group: "Network", Value: "KIND:NAME[@VERSION]", Help: "allow a pypi, npm or go package; NAME may end in *"},
	{Field: "PackageFiles", Name: "allow-packages", Kind: Texts, Needs: Network, Path: Granted, Log: Whole,
		Group: "Network", Value: "FILE", Help: "allow what a lock file or requirements.txt lists"},
	{Field: "WithDeps", Name: "with-deps", Kind: Switch, Needs: Network, Log: Whole,
		Group: "Network", Help: "also allow what each --allow-package depends on"},

	{Field: "Env", Name: "env", Kind: Texts, Needs: Basics, PerCommand: true, Log: NameOnly,
		Group: "Program", Value: "NAME[=VALUE]", Help: "pass on or set a variable"},
	{Field: "Dir", Name: "chdir", Kind: Text, Needs: Basics, PerCommand: true, Log: Whole,
		Group: "Program", Short: "C", Value: "DIR", Help: "the folder to start in"},
	{Field: "Image", Name: "image", Kind: Text, Needs: Mounts, Log: Whole,
		Group: "Program", Value: "NAME", Help: "use an image as the root"},
	{Field: "Session", Name: "session", Kind: Text, Needs: Sessions, PerCommand: true, Log: Whole,
		Group: "Program", Value: "ID", Help: "run in a lasting sandbox"},
	{Field: "Scan", Name: "scan", Kind: Switch, Needs: Scan, Log: Whole,
		Group: "Program", Help: "refuse inputs that jailctl scan flags"},

	{Field: "Memory", Name: "memory", Kind: Size, Needs: Basics, PerCommand: true, Log: AsLimit,
		Group: "Limits", Short: "m", Value: "SIZE", Help: "memory (2G)"},
	{Field: "Timeout", Name: "timeout", Kind: Duration, Needs: Basics, PerCommand: true, Log: AsLimit,
		Group: "Limits", Short: "t", Value: "DUR", Help: "wall time (10m)"},
	{Field: "CPUs", Name: "cpus", Kind: CPUs, Needs: Basics, PerCommand: true, Log: AsLimit,
		Group: "Limits", Value: "N", Help: "processors (2)"},
	{Field: "Pids", Name: "pids", Kind: Count, Needs: Basics, PerCommand: true, Log: AsLimit,
		Group: "Limits", Value: "N", Help: "processes and threads (512)"},
	{Field: "Disk", Name: "disk", Kind: Size, Needs: Basics, Log: AsLimit,
		Group: "Limits", Value: "SIZE", Help: "scratch space (1G)"},
	{Field: "CPUTime", Name: "cpu-time", Kind: Duration, Needs: Basics, PerCommand: true, Log: AsLimit,
		Group: "Limits", Value: "DUR", Help: "CPU time, summed over all processes (none)"},
	{Field: "MaxOutput", Name: "max-output", Kind: Bytes, Needs: Basics, PerCommand: true, Log: AsLimit,
		Group: "Limits", Value: "SIZE", Help: "output per stream (none; 1M with --json)"},
	{Field: "Truncate", Name: "truncate", Kind: Switch, Needs: Basics, PerCommand: true, Log: Whole,
		Group: "Limits", Help: "past that, keep the head and tail, and run on"},

	{Field: "Isolation", Name: "isolation", Kind: Text, Needs: Engines, Neutral: "native", Keywords: []string{"native", "gvisor", "microvm", "wasm"}, Log: Whole,
		Group: "Layers", Value: "LEVEL", Help: "native, gvisor, microvm or wasm"},
	{Field: "VMM", Name: "vmm", Kind: Text, Needs: Machine, Keywords: []string{"firecracker", "qemu", "qemu-tcg"}, Log: Whole,
		Group: "Layers", Value: "NAME", Help: "firecracker, qemu, or qemu-tcg to emulate"},
	{Field: "Seccomp", Name: "seccomp", Kind: Text, Needs: Basics, PerCommand: true, Path: Internal, Keywords: []string{"default", "strict"}, Log: Whole,
		Group: "Layers", Value: "PROFILE", Help: "default, strict, or a file in Docker's format"},
	{Field: "AllowSyscalls", Name: "allow-syscall", Kind: Texts, Needs: Syscalls, Log: Whole,
		Group: "Layers", Value: "NAME", Help: "add a system call to the built-in profile"},
	{Field: "Without", Name: "without", Kind: Layers, Needs: Basics, PerCommand: true, Keywords: layerNames, Log: Whole,
		Group: "Layers", Value: "LAYER", Help: "waive namespaces, landlock, seccomp or cgroup"},
	{Field: "Require", Name: "require", Kind: Layers, Needs: Basics, PerCommand: true, Keywords: layerNames, Log: Whole,
		Group: "Layers", Value: "LAYER", Help: "refuse to run without a layer"},

	{Field: "Audit", Name: "audit", Kind: Text, Needs: Basics, Path: Internal, Keywords: []string{"off"}, Log: Whole,
		Group: "Reporting", Value: "FILE|off", Help: "where runs are logged"},
	{Field: "Trace", Name: "trace", Kind: Switch, Needs: Trace, Log: Whole,
		Group: "Reporting", Help: "report host paths that were wanted but not shared"},
}

// The limits of a policy that sets none.
const (
	DefaultMemory  int64   = 2 << 30
	DefaultCPUs    float64 = 2
	DefaultPids    int     = 512
	DefaultDisk    int64   = 1 << 30
	DefaultTimeout         = 10 * time.Minute
	// DefaultCapture bounds each stream that is captured in the result.
	DefaultCapture int64 = 1 << 20
)

// Unlimited lifts a limit whose zero value means its default.
const Unlimited = -1

// Number is the type of any limit.
type Number interface{ ~int | ~int64 | ~float64 }

// Lower returns the limit that applies when one is asked for under a ceiling.
// asked is as in a policy, where 0 is unset. In ceiling and limit, 0 is none.
// If more is asked for than the ceiling allows, ok is false and limit is the ceiling.
func Lower[T Number](asked, ceiling T) (limit T, ok bool) {
	switch {
	case asked == 0:
		return ceiling, true
	case ceiling > 0 && (asked == Unlimited || asked > ceiling):
		return ceiling, false
	case asked == Unlimited:
		return 0, true
	}
	return asked, true
}
