package pid1

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// manyEntries is where a root's steps take long enough to hide the cost of a garbage collection.
const manyEntries = 500

// Main runs PID 1 and never returns.
func Main() {
	if len(os.Args) != 2 || os.Args[1] != wire.Protocol {
		os.Exit(ExitWrongVersion)
	}
	runtime.LockOSThread() // the file system identity is the thread's, and forks inherit it
	s := &sandbox{supervisor: &wire.Conn{File: os.NewFile(SocketFD, "supervisor")}}
	var request wire.Request
	if err := s.supervisor.Receive(&request); err != nil || request.Setup == nil {
		os.Exit(125)
	}
	s.Setup = request.Setup
	err := s.build()
	if len(s.Root.Entries) > manyEntries {
		debug.FreeOSMemory() // their steps took megabytes, which no limit of the sandbox's counts
	}
	if err == nil {
		err = s.serve()
	}
	if err != nil {
		s.fail(err)
		os.Exit(125)
	}
	os.Exit(0)
}

// build does all that comes before the Ready report, and sends it.
func (s *sandbox) build() error {
	ignoreSignals()
	list := script.New()
	if !s.Bare {
		steps.RaiseLoopback(list)
	}
	// The runtime opened /dev/null for the streams that we were not given.
	box, err := steps.Build(list, s.Setup)
	if err != nil {
		return err
	} else if err := list.Run(); err != nil {
		return err
	}
	s.null, s.stage, s.ruleset = list.Value(box.Null), list.Value(box.Stage), list.Value(box.Ruleset)
	handed := box.TakeHanded(list)
	defer wire.CloseAll(handed...)
	for _, source := range s.Root.Sources() {
		wire.CloseAll(source.Tree)
	}
	ready := box.Ready(list, os.Getpid(), handed)
	if s.Network != nil && s.Network.Inward {
		if ready.Network.Inward, err = openInward(); err != nil {
			return err
		}
		defer ready.Network.Inward.Close()
	}
	return s.supervisor.Send(&wire.Report{Ready: ready})
}
