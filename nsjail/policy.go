package nsjail

import "time"

// Unlimited lifts a limit whose zero value means its default.
const Unlimited = -1

// A Policy says what a sandbox may see and use. The zero value is the safe
// default: none of the caller's files, variables or network, under every layer.
// A limit that is 0 has its default, and one that is [Unlimited] is lifted.
type Policy struct {
	// Memory is in bytes, for all processes and their scratch files together.
	// The default is 2 GiB.
	Memory int64
	// CPUs is how many processors' worth of time the sandbox gets. The default is 2.
	CPUs float64
	// Pids bounds processes and threads. The default is 512.
	Pids int
	// Disk is the bytes of scratch space. The default is 1 GiB.
	Disk int64
	// Timeout bounds wall time. The default is 10 minutes.
	Timeout time.Duration
	// CPUTime bounds processor time, summed over all processes. The default is none.
	CPUTime time.Duration
	// MaxOutput is in bytes per stream; passing it ends the run. The default is
	// 1 MiB for a captured stream, and otherwise none.
	MaxOutput int64
	// Truncate keeps the head and tail of a stream that passes MaxOutput, and lets
	// the program run on. If it is false, passing MaxOutput ends the run.
	Truncate bool

	// Env adds variables: NAME=VALUE sets one, and NAME passes on the caller's.
	// If it is empty, the program gets only HOME, USER, TMPDIR, LANG, TERM, TZ and PATH.
	Env []string
	// Dir is the folder inside to start in. If it is empty, that is the caller's
	// working folder if a share shows it, and otherwise /sandbox.
	Dir string

	// ReadOnly and Writable are host paths to show inside. Changes to a Writable
	// share reach the host at once. If both are empty, only the system folders show.
	ReadOnly, Writable []Share
	// Inputs are private copies of host files or folders, under /sandbox. A
	// Target is the name to give one there. If it is empty, nothing is copied.
	Inputs []Share
	// Files are written under /sandbox before the program starts, by relative
	// name. A script with #!, or an ELF file, is executable. If it is empty, none is written.
	Files map[string]string
	// OutDir is the host folder that gets the files and folders left in /out.
	// If it is empty, there is no /out.
	OutDir string
	// CaptureOutputs returns the files left in /out in [Result.Outputs], up to 16 MiB and 1,000 names.
	// It cannot go with OutDir. If it is false, no output has its Content.
	CaptureOutputs bool
	// CopyOnWrite are shares whose changes are listed and never reach the host.
	// If it is empty, there are none.
	CopyOnWrite []Share
	// Keep stores the changes to CopyOnWrite and Inputs for jailctl apply.
	// If it is false, they are listed and then discarded.
	Keep bool
	// Gitignore leaves out of the changes what the project ignored when the run began.
	// If it is false, ignored files are changes like any other.
	Gitignore bool
	// Exclude leaves out of the changes what matches, each a pattern as in a .gitignore.
	// If it is empty, nothing more is left out.
	Exclude []string
	// Caches are folders that are kept between runs, for this user and project alone, each NAME[:DST].
	// With no DST, NAME is go, npm, pip, uv, cargo or maven. If it is empty, nothing is kept.
	Caches []string
	// From is a snapshot's name, or the ID of a run that kept changes, whose files the sandbox starts with.
	// It grants nothing. If it is empty, the scratch space starts empty and the shares as on the host.
	From string
	// WritableRoot lets the program write to the image, or to the root apart from the host's system
	// folders. The writes are thrown away. If it is false, only scratch folders and shares can be written.
	WritableRoot bool
	// DiskBacked puts the scratch space on disk, so that it can be larger than Memory.
	// If it is false, scratch files count as memory.
	DiskBacked bool

	// Hide are paths to hide in the shares. If it is empty, only well-known credential files are hidden.
	Hide []string
	// AllowSecrets shows those files, and allows sharing a home folder and the
	// like. If it is false, the files are hidden and such a share is refused.
	AllowSecrets bool
	// Protect are host files that the program must not alter through a share,
	// OutDir or kept changes, such as the one that this policy was read from.
	// If it is empty, only jail's own programs, rules and log are protected.
	Protect []string
	// Tools are programs on the caller's PATH whose toolchains are shared
	// read-only. If it is empty, only programs in the system folders can run.
	Tools []string

	// AllowHosts are destinations that may be reached, each HOST[:PORT].
	// If it is empty, none can be.
	AllowHosts []string
	// AllowURLs are the only requests that their hosts may get, each "[METHOD,…] URL". In the
	// path, * is one segment and ** any number. If it is empty, no request is looked into.
	AllowURLs []string
	// AllowInternet allows every public address. If it is false, only the named hosts can be reached.
	AllowInternet bool
	// Secrets are variables of the caller's that stay outside, each NAME@HOST[:PORT]. Inside, NAME holds
	// a stand-in, which becomes the value in the headers of HTTPS requests to HOST. If it is empty, there are none.
	Secrets []string
	// AddHosts give names fixed addresses, each NAME:ADDR. If it is empty,
	// allowed names are looked up as on the host.
	AddHosts []string
	// Publish are ports inside to serve on the host's loopback, each
	// [HOSTPORT:]PORT. If it is empty, nothing can connect in.
	Publish []string
	// AllowPackages may be installed, each KIND:NAME[@VERSION] with KIND pypi, npm or go.
	// NAME may end in *, or for pypi in [EXTRAS]. PackageFiles allow what a requirements.txt,
	// uv.lock, pylock.toml, poetry.lock, package-lock.json, pnpm-lock.yaml, yarn.lock or go.sum lists.
	// If both are empty, there is no package mirror.
	AllowPackages []string
	PackageFiles  []string
	// WithDeps also allows what the registry says that each of AllowPackages
	// depends on. If it is false, dependencies must be listed too.
	WithDeps bool

	// Image is an imported image to use as the root. If it is empty, the host's system folders are used.
	Image string
	// Scan refuses to run Inputs that jailctl scan flags. If it is false, nothing is scanned.
	Scan bool
	// Session is the ID of a lasting sandbox to run in. If it is empty, the command gets a sandbox of its own.
	Session string
	// Isolation is "native", "gvisor", "microvm" or "wasm". Empty means "native".
	Isolation string
	// VMM runs the microVM: "firecracker", "qemu", or "qemu-tcg", which emulates and is no
	// security boundary. If it is empty, the first of the other two that is installed is used.
	VMM string
	// Seccomp is "default", "strict", or the path of a profile in Docker's format. Empty means "default".
	Seccomp string
	// AllowSyscalls are system calls to add to a built-in profile. One that would undo
	// another layer is refused. If it is empty, the profile is used as it is.
	AllowSyscalls []string
	// Audit is the file that runs are logged to, or "off". If it is empty, the log is in the user's state folder.
	Audit string
	// Trace reports the host paths that the program looked for but could not see.
	// It slows the run. If it is false, lookups are not watched.
	Trace bool

	// Without waives layers. Require refuses to run where one cannot be had in full.
	// If both are empty, a missing [Cgroup] is a warning, and any other missing layer refuses the run.
	Without, Require []Layer
}

// A Share shows the host's Source at Target, or at the same path if Target is
// empty. A relative Target is beneath /sandbox.
type Share struct {
	Source, Target string
}

// A Layer is one of the sandbox's independent protections.
type Layer string

// The layers.
const (
	Namespaces Layer = "namespaces"
	Landlock   Layer = "landlock"
	Seccomp    Layer = "seccomp"
	Cgroup     Layer = "cgroup"
)
