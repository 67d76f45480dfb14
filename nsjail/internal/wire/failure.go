package wire

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A Step is the part of starting a sandbox that failed. The values are stable.
type Step string

// The steps that are told apart.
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
