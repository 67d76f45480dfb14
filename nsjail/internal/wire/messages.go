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
const Protocol = Version + "+4"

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

// Setup describes the sandbox.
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
	// Segments and Queues are the IPC namespace's files in /proc/sysvipc, if asked for.
	Segments, Queues *os.File
	// Unconfined names what this host kept PID 1 from confining.
	Unconfined []string
}

// Spawn describes the program.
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

// Terminal asks for a pseudo-terminal.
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
}

// Signal is for the program, its process group, or every process.
type Signal struct {
	Number unix.Signal
	Target Target
}

// Target says who gets a Signal.
type Target int

// The targets of a Signal.
const (
	Program Target = iota
	Group
	Everyone
)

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
