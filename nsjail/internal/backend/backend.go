// Package backend turns a plan into a sandbox, at each isolation level.
package backend

import (
	"context"
	"errors"
	"slices"

	"github.com/jail/jail/nsjail/internal/calls"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/seccomp"
)

// A Backend is an isolation level.
type Backend interface {
	// Features are what it can do. An option that needs any other is refused, in the words of Refuse.
	Features() option.Features
	Refuse(flag string) error
	// Amend adapts a plan before it is frozen.
	Amend(*plan.Builder, *mounts.Editor) error
	// Create has PID 1 build the sandbox, and does not wait until it has.
	Create(*Init, *plan.Plan, *sandbox.Handles, *sandbox.Recorder) (sandbox.Sandbox, error)
}

// A Config is the part of a policy that chooses a backend.
type Config struct {
	// Level and VMM are as in --isolation and --vmm. Bare says that namespaces are waived, and DryRun that the plan is only printed.
	Level, VMM   string
	Bare, DryRun bool
	// RequireLandlock and Keep matter to gVisor.
	RequireLandlock, Keep bool
	Programs              helper.Programs
}

func Choose(config Config) (Backend, error) {
	switch {
	case config.Bare:
		return bare{}, nil
	case config.Level == "native" && config.VMM == "":
		return native{}, nil
	}
	return chooseEngine(config)
}

// native runs the program on the host's kernel, in namespaces.
type native struct{}

func (native) Features() option.Features {
	return option.Basics | option.Mounts | option.Network | option.Sessions | option.Trace | option.Scan | option.Syscalls | option.Layering
}

func (native) Refuse(flag string) error {
	return errors.New("--isolation native cannot honour " + flag)
}

func (native) Amend(*plan.Builder, *mounts.Editor) error { return nil }

func (native) Create(init *Init, p *plan.Plan, handles *sandbox.Handles, recorder *sandbox.Recorder) (sandbox.Sandbox, error) {
	s, err := create(init, p, handles, recorder)
	if p.Resident {
		return &Session{nativeSandbox: s, running: map[uint64]*Command{}}, err
	}
	return s, err
}

// A nativeSandbox is built by a PID 1 that is our own child. Every level has one underneath.
type nativeSandbox struct {
	init     *Init
	plan     *plan.Plan
	handles  *sandbox.Handles
	recorder *sandbox.Recorder
	limiter  *limits.Limiter
	// ready is PID 1's report that the sandbox is built.
	ready wire.Ready
	// whole is the process whose end is the sandbox's.
	whole   *soleProcess
	pollers []*limits.Poller
	// stopNames ends the answering of name lookups, if there is any.
	stopNames func()
}

// create sends PID 1 the sandbox to build, and makes the cgroup meanwhile. Even if it fails, Close must follow.
func create(init *Init, p *plan.Plan, handles *sandbox.Handles, recorder *sandbox.Recorder) (s *nativeSandbox, err error) {
	s = &nativeSandbox{init: init, plan: p, handles: handles, recorder: recorder, limiter: new(limits.Limiter)}
	setup := p.Setup
	if !setup.Bare && (handles.Layers != nil || len(setup.Root.Sources()) > 0) {
		closeSources, err := openSources(&setup.Root, p.Identity, handles.Layers)
		defer closeSources()
		if err != nil {
			return s, err
		}
	}
	if err := init.tell(&wire.Request{Setup: &setup}); err != nil {
		return s, err
	}
	s.limiter, err = limits.New(p)
	return s, err
}

func (s *nativeSandbox) Ready(ctx context.Context, attach func(sandbox.Interior) error) (warnings []string, err error) {
	s.limiter.Sweep() // while PID 1 is still busy
	report, err := s.init.await(ctx)
	if err != nil {
		return nil, err
	}
	s.ready = *report.Ready
	s.recorder.Unconfine(slices.Concat(s.limiter.Unconfined, s.ready.Unconfined)...)
	if s.ready.Names != nil {
		s.stopNames = s.recorder.Serve(s.ready.Names, sandbox.RefuseName)
	}
	sampled := len(s.limiter.Lacks) > 0
	if sampled {
		s.limiter.Sample(s.Proc())
	}
	if err := attach(s); err != nil {
		return nil, err
	}
	if sampled && s.plan.Setup.Bare { // where the scratch folder shares its filesystem with the host
		s.limiter.CountFiles(new(wire.Ready), s.recorder.Warn)
	} else if sampled {
		s.limiter.CountFiles(&s.ready, s.recorder.Warn)
	}
	return slices.Concat(s.plan.Warnings, s.limiter.Warnings), nil
}

func (s *nativeSandbox) Start(p *plan.Process, streams sandbox.Streams, _ *sandbox.Recorder) (sandbox.Process, error) {
	spawn := p.Spawn
	spawn.Streams, spawn.Terminal, spawn.CutLog = streams.Files, streams.Terminal, s.handles.CutLog
	if spawn.Filter != nil && seccomp.IsBuiltin(p.Profile) {
		spawn.Filter, spawn.Shielded = seccomp.WithShield(spawn.Filter), true
	}
	err := s.limiter.Admit(&spawn)
	defer wire.CloseAll(append(spawn.CgroupJoins, spawn.CgroupDir)...)
	if err != nil {
		return nil, err
	}
	s.whole = &soleProcess{sandbox: s, filtered: spawn.Filter != nil, copiedBytes: streams.CopiedBytes, stopListening: func() {}}
	s.whole.Send, s.whole.Abort = func(signal *wire.Signal) { _ = s.init.tell(&wire.Request{Signal: signal}) }, s.init.kill
	return s.whole, s.init.tell(&wire.Request{Spawn: &spawn})
}

func (s *nativeSandbox) stopPolling() {
	for _, poller := range s.pollers {
		poller.Stop()
	}
}

func (s *nativeSandbox) Close() {
	s.stopPolling()
	if s.stopNames != nil {
		s.stopNames()
	}
	wire.CloseAll(s.ready.Proc, s.ready.Stage, s.ready.Segments, s.ready.Queues)
	s.limiter.Close()
	s.init.reap() // or a parent that does not reap would be left its zombie
}

// A soleProcess is the one program of a sandbox that ends with it.
type soleProcess struct {
	sandbox.Stopper
	sandbox       *nativeSandbox
	filtered      bool
	copiedBytes   int64
	stopListening func()
}

func (p *soleProcess) Started(ctx context.Context) (sandbox.Started, error) {
	s := p.sandbox
	report, err := s.init.await(ctx)
	if err != nil {
		return sandbox.Started{}, err
	}
	if listener := report.Started.Listener; listener != nil {
		p.stopListening = s.recorder.Serve(listener, calls.Server{Plan: s.plan, Process: &s.plan.Process, Watch: s.handles.Watch}.Answer)
	} else if p.filtered { // seccomp(2) gave EBUSY: a process can have only one listener among its filters
		s.recorder.Warn("refused system calls cannot be listed, because an outer sandbox holds the only seccomp listener")
	}
	if len(s.limiter.Lacks) > 0 {
		s.limiter.Exempt(p.copiedBytes)
	}
	if s.plan.Engine == nil { // otherwise the program has yet to start
		s.startPolling()
	}
	started := s.inForce()
	started.Master = report.Started.Master
	return started, nil
}

func (s *nativeSandbox) startPolling() {
	for _, poller := range s.pollers {
		poller.Wake()
	}
	if s.limiter.NeedsPolling() {
		s.pollers = append(s.pollers, s.limiter.Poll(s.plan.Resident, func() { s.whole.Stop(sandbox.CPUTime) }))
	}
}

// inForce holds once PID 1 has reported that it is confined.
func (s *nativeSandbox) inForce() sandbox.Started {
	layers := sandbox.Layers{
		Isolation: s.plan.Level, LandlockABI: s.ready.LandlockABI, Seccomp: s.plan.Profile, Cgroup: s.limiter.Cgroup, Unconfined: s.recorder.Record().Unconfined,
	}
	if !s.plan.Setup.Bare {
		layers.Namespaces = plan.Namespaces
	}
	return sandbox.Started{Layers: layers, Lacks: s.limiter.Lacks}
}

func (p *soleProcess) Wait(stopped func()) *sandbox.Exit {
	s := p.sandbox
	report, lost := s.init.receive()
	for ; lost == nil && report.Exited == nil; report, lost = s.init.receive() {
		stopped()
	}
	exit := p.Ended(report.Exited, lost)
	s.stopPolling()
	if lost == nil {
		s.init.conn.Close() // it has reported every process dead, and is reaped last, since freeing the namespaces takes a while
	} else {
		s.init.Destroy()
		s.limiter.KillGroup() // without a PID namespace, the program can kill PID 1 and outlive it
	}
	p.stopListening()
	if s.plan.Engine != nil {
		exit.Stragglers = 0 // they are the engine's
	}
	exit.Usage = s.limiter.Usage(&exit.Exited)
	return exit
}
