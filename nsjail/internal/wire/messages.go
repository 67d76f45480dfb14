// Package wire is what the supervisor and the sandbox's PID 1 say to each other.
//
//	supervisor                PID 1
//	     Setup   ---------->  builds the root
//	             <----------  Ready
//	     Spawn   ---------->  forks the program
//	             <----------  Started
//	     Signal  ---------->  (any number)
//	             <----------  Stopped (any number)
//	             <----------  Exited, once every process is dead
//
// The supervisor need not wait for Ready before it sends Spawn. Failure may
// take the place of any report. End of file makes PID 1 end everything.
package wire

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/rootfs"
)

// Version is the release.
const Version = "0.1.0"

// Protocol must be the same at both ends of a socket. Messages are positional,
// so its last number rises whenever one of them changes.
const Protocol = Version + "+11"

// Tick is the longest that PID 1 waits while a program runs. The scratch space is
// checked that often, since a program that fills it often cleans up before it ends.
const Tick = 50 * time.Millisecond

// StoppingCPUTime is what the processes of a suspended sandbox may use to finish the calls that they were in.
const StoppingCPUTime = 100 * time.Millisecond

// A Request goes to PID 1. One field is set.
type Request struct {
	Setup  *Setup
	Spawn  *Spawn
	Signal *Signal
	// Command and KillMarked are for a resident PID 1. The latter ends what the
	// command with that mark has left running.
	Command    *Command
	KillMarked uint64
}

// A Report comes from PID 1. One field is set.
type Report struct {
	Ready   *Ready
	Started *Started
	Stopped bool
	Exited  *Exited
	Failure *Failure
}

type Setup struct {
	Root     rootfs.Plan
	Hostname string
	// Bare says that there are no namespaces. Root is then not built, and the
	// host folder BareStage holds the scratch space.
	Bare      bool
	BareStage string
	// ID is the program's user and group inside.
	ID int
	// RemapRoot says that the caller is root, so ID maps to an unprivileged
	// user on the host, whom PID 1 and the program must become.
	RemapRoot bool
	// Landlock is nil when that layer is waived.
	Landlock *landlock.Policy
	Network  *Network
	// SendNames asks for the socket at which name lookups arrive, where no gateway serves them.
	SendNames bool
	// SendStage asks for the tmpfs behind the sandbox's root.
	SendStage bool
	// SendIPC asks for the means to measure System V objects.
	SendIPC bool
}

// Ready says that the sandbox is built.
type Ready struct {
	LandlockABI int
	// PID is what PID 1 is called in Proc: not 1 without namespaces.
	PID         int
	Proc, Stage *os.File
	Network     *NetworkReady
	Names       *os.File
	// Segments and Queues are the IPC namespace's files in /proc/sysvipc, if asked for.
	Segments, Queues *os.File
	// Unconfined names what this host kept PID 1 from confining.
	Unconfined []string
}

type Spawn struct {
	Args, Env []string
	Dir       string
	// A nil stream is the terminal where Terminal.Serves it, else /dev/null.
	Streams  [3]*os.File
	Terminal *Terminal
	// Control stays open in an engine, which gets its number as a last argument.
	Control *os.File

	// The program is born in CgroupDir or, failing that, writes to CgroupJoins.
	CgroupDir   *os.File
	CgroupJoins []*os.File
	// MaxTasks and Affinity limit the program where there is no cgroup.
	MaxTasks, OtherTasks int
	Affinity             *unix.CPUSet
	OpenFiles            uint64
	// Timeout backs up the supervisor's own, which a stopped process cannot keep.
	Timeout time.Duration

	// Capabilities are kept, in the sandbox's user namespace, to build an image.
	Capabilities uint32

	// Filter's refusals go to a listener. Guard is loaded as well, before it.
	Filter, Guard []byte
	// FilterPrefix goes before Filter, unless there can be no listener for it to ask.
	FilterPrefix []byte
	// Shielded says that Filter includes seccomp.Shield, or that the program inherits it.
	Shielded bool
	// DiskGuard is loaded too, where the program writes to the host's disk.
	DiskGuard []byte
	// InitFilters are PID 1's own. A resident's are inherited, and include seccomp.Shield.
	InitFilters [][]byte
	// CutLog, if set, is told of the files that were open for writing when processes were killed.
	CutLog *os.File

	// Resident asks for no program: PID 1 stays, and forks each [Command].
	Resident bool
}

// A Command asks a resident PID 1 to fork a program. From Started to Exited,
// all about it is said on Socket. There, Everyone means the command's own
// processes, end of file kills them, and Exited does not wait for them.
type Command struct {
	Spawn  Spawn
	Socket *os.File
	// Mark tells the command's processes from the session's others. It is their
	// hard RLIMIT_LOCKS, which Linux does not enforce, but passes on through every
	// fork, setsid and exec, and lets any process of the same user read.
	Mark uint64
}

// AnyMark stands for the marks of all commands, and for none.
const AnyMark = ^uint64(0)

type Terminal struct {
	Serves [3]bool
	Modes  unix.Termios
	Size   unix.Winsize
	// If the supervisor is killed while Outer has the modes Raw, PID 1 gives
	// it Modes back.
	Outer *os.File
	Raw   unix.Termios
}

// Started says that the program is running.
type Started struct {
	// Listener is nil if there is no filter or the kernel would give none.
	Listener *os.File
	Master   *os.File
	// PID is the program's, inside. A scripted PID 1 leaves it out.
	PID int
}

// Signal is for the program, its process group, or every process.
type Signal struct {
	Number unix.Signal
	Target Target
}

type Target int

const (
	Program Target = iota
	Group
	Everyone
)

// TargetOf says who gets a signal that is passed on to a sandbox. Those that a
// terminal would send go to the whole process group, as they would from it.
func TargetOf(signal unix.Signal) Target {
	switch signal {
	case unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH:
		return Group
	}
	return Program
}

// Exited is the last report.
type Exited struct {
	Status       unix.WaitStatus
	CPUTime      time.Duration
	LargestBytes int64 // the largest resident set of any one process
	Stragglers   int   // processes that outlived the program
	DiskFull     bool
	TimedOut     bool
	RanOn        bool          // it was killed for running while its supervisor was suspended
	Lasted       time.Duration // from the program's start to its end
}

// Killed reports whether the program was killed, or was a shell whose child was.
func (e *Exited) Killed() bool {
	return e.Status.Signal() == unix.SIGKILL || e.Status.ExitStatus() == 128+int(unix.SIGKILL)
}

// A Step is the part of starting a sandbox that failed. The values are stable.
type Step string

const (
	StepClone         Step = "clone"          // creating a process
	StepNamespaces    Step = "namespaces"     // creating or entering them
	StepIDMaps        Step = "id-maps"        // writing uid_map and gid_map
	StepHostname      Step = "hostname"       // sethostname(2)
	StepLoopback      Step = "loopback"       // bringing lo up
	StepPrivateMounts Step = "private-mounts" // stopping mount propagation from the host
	StepMount         Step = "mount"          // any mount that has no step of its own
	StepMountProc     Step = "mount-proc"     // mounting a fresh /proc
	StepOverlay       Step = "overlay"        // mounting the root's overlay
	StepPivot         Step = "pivot"          // pivot_root(2)
	StepLandlock      Step = "landlock"       // building or applying the ruleset
	StepSeccomp       Step = "seccomp"        // loading a filter
	StepChdir         Step = "chdir"          // entering the working folder
	StepExec          Step = "exec"           // finding or executing the program
	StepOther         Step = "other"          // any other system call
)

// A Failure says why the program has not run.
type Failure struct {
	// Step is empty if no system call failed.
	Step Step
	// Errno is 0 if the cause is not an errno.
	Errno unix.Errno
	Text  string
}

func (f *Failure) Error() string { return f.Text }

func (f *Failure) Unwrap() error { return f.Errno }

// StepName is for jailctl doctor, which cannot import this package and tells more steps apart than the API does.
func (f *Failure) StepName() string { return string(f.Step) }

// Wrap returns err, which must not be nil, as a failure of this step.
func (s Step) Wrap(err error) *Failure {
	errno, _ := errors.AsType[unix.Errno](err)
	return &Failure{Step: s, Errno: errno, Text: err.Error()}
}

// Fail is Wrap with the text "action: err".
func (s Step) Fail(action string, err error) *Failure {
	return s.Wrap(os.NewSyscallError(action, err))
}

var mountSteps = [...]Step{
	rootfs.OpMount:       StepMount,
	rootfs.OpMakePrivate: StepPrivateMounts,
	rootfs.OpMountProc:   StepMountProc,
	rootfs.OpOverlay:     StepOverlay,
	rootfs.OpPivot:       StepPivot,
}

// Classify picks the step and errno out of an error.
func Classify(err error) *Failure {
	var step Step
	if known, ok := errors.AsType[*Failure](err); ok {
		step = known.Step
	} else if mount, ok := errors.AsType[*rootfs.MountError](err); ok {
		step = mountSteps[mount.Op]
	} else if errors.As(err, new(*os.SyscallError)) || errors.As(err, new(*os.PathError)) {
		step = StepOther
	}
	return step.Wrap(err)
}
