package pid1

import (
	"slices"

	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/rootfs/workspace"
)

// abort ends a sandbox whose loop has failed. Most often the supervisor was
// killed, and can neither restore the terminal nor note half-written files.
func (s *sandbox) abort() {
	cut := s.openForWriting(processes, false)
	for _, c := range slices.Concat(s.running, s.dying) {
		c.restoreOuter()
		cut = append(cut, c.cut...)
	}
	killEveryone()
	s.logCut(cut)
}

// fail reports err. With no namespaces, it also does what their end would.
func (s *sandbox) fail(err error) {
	_ = s.supervisor.Send(&wire.Report{Failure: wire.Classify(err)})
	if s.Bare {
		killEveryone()
		_ = workspace.Remove(s.BareStage)
	}
}

// restoreOuter gives the caller's terminal its modes back; see [steps.RestoreOuter].
func (c *command) restoreOuter() {
	if c.Spawn != nil && c.Terminal != nil && c.Terminal.Outer != nil {
		s := script.New()
		steps.RestoreOuter(s, c.Terminal, s.File(c.Terminal.Outer))
		_ = s.Run() // none of its steps can fail
	}
}
