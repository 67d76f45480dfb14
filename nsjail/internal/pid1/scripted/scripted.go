// Package scripted drives a PID 1 that has no Go runtime, and only walks the steps that it is sent.
//
// That PID 1 is a fresh execution of the launcher, with one thread and none of the
// supervisor's memory. This package runs in the supervisor. It turns each
// [wire.Request] into a piece of script, and each reply into a [wire.Report].
// Package pid1 is the other kind of PID 1, and says when that is needed.
package scripted

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/seccomp"
)

// Descriptors that are fixed in PID 1. controlFD is kept free for an engine's socket,
// whose number has to be among its arguments.
const socketFD, controlFD = 3, 4

// An Init is the supervisor's end of such a PID 1.
type Init struct {
	remote *script.Remote
	s      *script.Script
	box    *steps.Sandbox
	watch  *watch
	// reports say what each reply means.
	reports map[*script.Reply]func(files []*os.File) wire.Report
}

// Boot has a PID 1 that has just been executed, with conn as its standard input, do what needs no plan.
func Boot(conn *wire.Conn) (*Init, error) {
	remote, err := script.Boot(conn, socketFD)
	i, s := &Init{remote: remote, s: &remote.Script, reports: map[*script.Reply]func([]*os.File) wire.Report{}}, &remote.Script
	if err != nil {
		return i, unlessGone(err)
	}
	s.Call(fork.Doing("keep a descriptor free"), unix.SYS_DUP3, socketFD, controlFD, unix.O_CLOEXEC)
	s.Try(unix.SYS_CLOSE, 0)
	for range 3 {
		s.Call(fork.Doing("open /dev/null"), unix.SYS_OPENAT, unix.AT_FDCWD, os.DevNull, unix.O_RDWR)
	}
	// This is slow, so it is done here, while the supervisor resolves the policy, and not by the clone.
	s.Call(wire.StepNamespaces.Doing("create the namespaces"), unix.SYS_UNSHARE, unix.CLONE_NEWNET)
	steps.RaiseLoopback(s)
	return i, unlessGone(remote.Send())
}

// unlessGone ignores a PID 1 that has gone: the next Receive will show that.
func unlessGone(err error) error {
	if wire.PeerGone(err) {
		return nil
	}
	return err
}

// Tell takes a Setup, then a Spawn, and then any number of Signals.
func (i *Init) Tell(request *wire.Request) error {
	i.remote.Lock()
	defer i.remote.Unlock()
	switch {
	case request.Setup != nil:
		if err := i.build(request.Setup); err != nil {
			return err
		}
	case request.Spawn != nil:
		if err := i.spawn(request.Spawn); err != nil {
			return err
		}
	case i.watch == nil:
		return errors.New("PID 1 has no program to signal")
	default:
		return unlessGone(i.watch.signal(request.Signal))
	}
	return unlessGone(i.remote.Send())
}

// Receive returns PID 1's next report.
func (i *Init) Receive() (wire.Report, error) {
	reply, err := i.remote.Receive()
	if reply == nil {
		return wire.Report{}, err
	} else if err != nil {
		return wire.Report{Failure: wire.Classify(err)}, nil
	}
	i.remote.Lock()
	defer i.remote.Unlock()
	return i.reports[reply](reply.Files), nil
}

var errNeedsRuntime = errors.New("this sandbox needs a PID 1 with Go's runtime, and was given one without")

func (i *Init) build(setup *wire.Setup) (err error) {
	if setup.Bare || setup.Network != nil && setup.Network.Inward {
		return errNeedsRuntime
	} else if i.box, err = steps.Build(i.s, setup); err != nil {
		return err
	}
	steps.ReserveIDs(i.s)
	i.remote.CloseFiles()
	i.reports[i.remote.Reply(i.box.Handed, i.box.InotifyLimited)] = func(files []*os.File) wire.Report {
		return wire.Report{Ready: i.box.Ready(i.s, 1, files)}
	}
	for _, fd := range i.box.Handed {
		i.s.Close(fd)
	}
	return nil
}

// spawn forks the program, confines PID 1 while the program waits, and goes on to watch it.
func (i *Init) spawn(spawn *wire.Spawn) error {
	if spawn.Resident || spawn.CutLog != nil {
		return errNeedsRuntime
	}
	s, own := i.s, *spawn
	p := &steps.Program{Spawn: &own, Sandbox: i.box, Threads: 1, ControlFD: controlFD}
	if spawn.Control != nil {
		s.Call(fork.Doing("pass the engine its socket"), unix.SYS_DUP3, s.File(spawn.Control), controlFD, unix.O_CLOEXEC)
		own.Args = append(own.Args[:len(own.Args):len(own.Args)], strconv.Itoa(controlFD))
	}
	i.watch = newWatch(i, p)
	p.Fork(s)
	i.confine(len(spawn.InitFilters) > 0)
	i.watch.readClock(i.watch.began, unix.CLOCK_MONOTONIC)
	s.Call(fork.Doing("wait for PID 1"), unix.SYS_WRITE, p.Gate, script.Struct{steps.Pass}, 8)

	const futexWait = 0
	waiting := s.Here()
	s.Try(unix.SYS_FUTEX, p.Child.Sharing.Addr(), futexWait, 1)
	s.Jump(p.Child.Sharing.IsNot(0), waiting)
	for target := range p.Streams {
		s.Try(unix.SYS_DUP3, i.box.Null, target)
	}
	i.remote.CloseFiles()
	s.Try(unix.SYS_CLOSE, controlFD)
	s.FailIfChildDid()

	i.watch.begin()
	opened := []script.Word{p.Listener, p.Master}
	i.reports[i.remote.Reply(opened)] = func(files []*os.File) wire.Report {
		return wire.Report{Started: &wire.Started{Listener: files[0], Master: files[1]}}
	}
	for _, fd := range opened {
		s.If(fd.Positive(), func() { s.Close(fd) })
	}
	i.watch.loop()
	return nil
}

// confine leaves PID 1 with no more than the program has. It needs no step to ignore signals: it has
// no handler, and the kernel then delivers none that is sent from inside; see pid_namespaces(7).
func (i *Init) confine(filtered bool) {
	i.box.TakeIdentity(i.s)
	fork.SetCapabilities(i.s, 0)
	i.s.Call(fork.Doing("set no_new_privs"), unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	if filtered {
		fork.LoadFilter(i.s, seccomp.ScriptedInit())
	}
}
