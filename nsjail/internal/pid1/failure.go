package pid1

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// abort ends a sandbox whose loop has failed. Most often the supervisor was
// killed, and can neither restore the terminal nor note half-written files.
func (s *sandbox) abort() {
	cut := s.openForWriting(processes, false)
	for _, c := range slices.Concat(s.running, s.dying) {
		c.terminal.restoreOuter()
		cut = append(cut, c.cut...)
	}
	killEveryone()
	s.logCut(cut)
}

// fail reports err. With no namespaces, it also does what their end would.
func (s *sandbox) fail(err error) {
	_ = s.supervisor.Send(&wire.Report{Failure: failure(err)})
	if s.Bare {
		killEveryone()
		_ = workspace.Remove(s.BareStage)
	}
}

var mountSteps = [...]wire.Step{
	rootfs.OpMount:       wire.StepMount,
	rootfs.OpMakePrivate: wire.StepPrivateMounts,
	rootfs.OpMountProc:   wire.StepMountProc,
	rootfs.OpOverlay:     wire.StepOverlay,
	rootfs.OpPivot:       wire.StepPivot,
}

// failure picks the step and errno out of an error.
func failure(err error) *wire.Failure {
	var step wire.Step
	if known, ok := errors.AsType[*wire.Failure](err); ok {
		step = known.Step
	} else if mount, ok := errors.AsType[*rootfs.MountError](err); ok {
		step = mountSteps[mount.Op]
	} else if errors.As(err, new(*os.SyscallError)) || errors.As(err, new(*fs.PathError)) {
		step = wire.StepOther
	}
	return step.Wrap(err)
}
