package nsjail

import "time"

// Unlimited lifts a limit whose zero value means its default.
const Unlimited = -1

// A Policy says what a sandbox may see and use. The zero value is the safe default.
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

	// Env adds to the sandbox's small environment. NAME=VALUE sets a variable,
	// and NAME passes on the caller's.
	Env []string
	// Dir is the folder inside to start in. The default is the caller's working
	// folder if a share shows it, and otherwise /sandbox.
	Dir string

	// ReadOnly and Writable are host paths to show inside. Changes to a
	// Writable share reach the host at once.
	ReadOnly, Writable []Share

	// Inputs are private copies of host files or folders, under /sandbox. A
	// Target is the name to give one there.
	Inputs []Share
	// Files are written under /sandbox before the program starts, by relative
	// name. One that begins with #! is executable.
	Files map[string]string
	// OutDir is the host folder that gets the files and folders left in /out.
	OutDir string
	// CopyOnWrite are shares whose changes are listed and never reach the host.
	CopyOnWrite []Share
	// Keep holds the changes to CopyOnWrite and Inputs for jailctl apply.
	Keep bool
	// Hide are paths to hide in the shares, besides well-known credential files.
	Hide []string
	// AllowSecrets shows those files, and allows sharing a home folder and the like.
	AllowSecrets bool
	// Protect are host files that the program must not alter through a share,
	// OutDir or kept changes, such as the one that this policy was read from.
	Protect []string
	// Tools are programs on the caller's PATH whose toolchains are shared read-only.
	Tools []string

	// AllowHosts are destinations that may be reached, each HOST[:PORT].
	AllowHosts []string
	// AddHosts pin a name's address, each NAME:ADDR.
	AddHosts []string
	// Publish are ports inside to serve on the host's loopback, each [HOSTPORT:]PORT.
	Publish []string
	// AllowPackages may be installed, each KIND:NAME[@VERSION] with KIND pypi, npm or go.
	AllowPackages []string
	// PackageFiles allow what a requirements.txt, package-lock.json or go.sum lists.
	PackageFiles []string

	// Image is an imported image to use as the root, in place of the host's system folders.
	Image string
	// Scan refuses to run Inputs that jailctl scan flags.
	Scan bool
	// Session is the ID of a lasting sandbox to run in.
	Session string
	// Isolation is "native", the default, "gvisor" or "wasm".
	Isolation string
	// Seccomp is "default", "strict", or the path of a profile in Docker's format.
	Seccomp string

	// Audit is the file that runs are logged to, or "off". The default is in
	// the user's state folder.
	Audit string
	// Trace reports the host paths that the program wanted but could not see.
	// It slows the run.
	Trace bool

	// Without waives layers. Require refuses to run where one cannot be had in
	// full, which is already so for every layer but [Cgroup].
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
