// Package pid1 is the first process in a sandbox.
//
// It starts as a fresh execution of the launcher in the new namespaces, with
// none of the caller's environment, a socket to the supervisor, and a few
// capabilities that count only in there. It builds the room, forks the program,
// and confines itself while the program waits. Then it only reaps and passes on
// signals. It stays outside the limits, so that it survives to say what
// happened. When it ends, the kernel kills whatever is left.
package pid1

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
)

const (
	// Name is the argv[0] that makes a launcher act as PID 1. argv[1] is the
	// supervisor's [wire.Protocol].
	Name = "jail-init"
	// SocketFD is where PID 1 finds the supervisor.
	SocketFD = 3
	// ExitWrongVersion is PID 1's status when it is not the supervisor's version.
	ExitWrongVersion = 121
	// Environment bounds the threads that the runtime may want, on a host of any size.
	Environment = "GOMAXPROCS=2"
)

// Main runs PID 1 and never returns.
func Main() {
	if len(os.Args) != 2 || os.Args[1] != wire.Protocol {
		os.Exit(ExitWrongVersion)
	}
	runtime.LockOSThread() // the file system identity is the thread's, and forks inherit it
	supervisor := &wire.Conn{File: os.NewFile(SocketFD, "supervisor")}
	room := &room{ruleset: -1}
	if os.Getpid() == 1 {
		room.enterNetwork = makeNetwork()
	}
	var request wire.Request
	if err := supervisor.Receive(&request); err != nil || request.Setup == nil {
		os.Exit(125)
	}
	room.Setup = request.Setup
	if err := room.serve(supervisor); err != nil {
		room.fail(supervisor, err)
	}
	os.Exit(0)
}

func (r *room) serve(supervisor *wire.Conn) error {
	if err := r.build(); err != nil {
		return err
	}
	var request wire.Request
	if err := r.reportReady(supervisor); err != nil {
		return err
	}
	if err := supervisor.Receive(&request); err != nil || request.Spawn == nil {
		return fmt.Errorf("receive the command: %w", err)
	}
	if err := r.reserveThreads(); err != nil {
		return err
	}
	l, err := newLoop(r, supervisor, request.Spawn.CutLog)
	if err != nil {
		return err
	}
	if request.Spawn.Resident {
		err = l.reside(request.Spawn)
	} else {
		err = l.startSole(request.Spawn)
	}
	if err != nil {
		return err
	}
	return l.run()
}

// fail reports err and ends the room.
func (r *room) fail(supervisor *wire.Conn, err error) {
	_ = supervisor.Send(&wire.Report{Failure: failure(err)})
	r.abandon()
}

// abandon ends everything, with nobody left to report to.
func (r *room) abandon() {
	if r.Bare {
		endEveryone()
		RemoveScratch(r.BareStage)
	}
	os.Exit(125)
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
