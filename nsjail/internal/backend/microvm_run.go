package backend

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

func (m *microVM) Create(init *Init, p *plan.Plan, handles *sandbox.Handles, recorder *sandbox.Recorder) (sandbox.Sandbox, error) {
	s := &microVMSandbox{engineSandbox: &engineSandbox{adapt: func(spawn *wire.Spawn, job *wire.EngineJob) {
		job.Filter, job.Machine.Timeout = spawn.Filter, spawn.Timeout
		spawn.Filter, _ = seccomp.Builtin("default", p.WritesToHost)
		if job.Machine.Landlock && spawn.DiskGuard != nil {
			job.Machine.DiskGuard, spawn.DiskGuard = spawn.DiskGuard, seccomp.Allowing([]string{"landlock_create_ruleset"}, spawn.DiskGuard)
		}
		spawn.Dir, spawn.OpenFiles = "/", unix.RLIM_INFINITY
		if spawn.Timeout > 0 { // in case neither we nor the engine can keep it
			spawn.Timeout += min(job.Machine.BootTimeout+sandbox.KillGrace, math.MaxInt64-spawn.Timeout)
		}
	}}}
	own := *p
	own.Setup.Root.Entries = slices.Clone(p.Setup.Root.Entries)
	var err error
	for i := range own.Setup.Root.Entries {
		if entry := &own.Setup.Root.Entries[i]; entry.Kind == rootfs.Nodes {
			if entry.Source.Tree, err = rootfs.NodeTree(wire.KVM, p.Identity.UID); err != nil {
				err = fmt.Errorf("--isolation microvm: root's VMM runs as an unprivileged user, and this container cannot lend it %s (%w); run jail as a user in the kvm group", wire.KVM, err)
			}
			defer wire.CloseAll(entry.Source.Tree)
		}
	}
	if err == nil {
		s.unlock, err = m.kernel.Lock()
	}
	if err != nil {
		s.nativeSandbox = &nativeSandbox{init: init, plan: p, limiter: new(limits.Limiter)} // for Close
		return s, err
	}
	s.nativeSandbox, err = create(init, &own, handles, recorder)
	return s, err
}

type microVMSandbox struct {
	*engineSandbox
	// unlock lets the kernel be removed.
	unlock func()
}

func (s *microVMSandbox) Start(program *plan.Process, streams sandbox.Streams, recorder *sandbox.Recorder) (sandbox.Process, error) {
	asked := time.Now()
	process, err := s.engineSandbox.Start(program, streams, recorder)
	if p, ok := process.(*engineProcess); ok {
		p.Process = timedEngine{p.Process}
	}
	return &microVMProcess{Process: process, sandbox: s.engineSandbox, limits: program.Limits, asked: asked}, err
}

func (s *microVMSandbox) Close() {
	s.engineSandbox.Close()
	if s.unlock != nil {
		s.unlock()
	}
}

// A microVMProcess leaves the boot out of the program's times and of the limits on them.
type microVMProcess struct {
	sandbox.Process
	sandbox *engineSandbox
	limits  plan.Limits
	asked   time.Time
	// booted is how long after asked the program began, and bootCPU what had been used by then.
	booted, bootCPU time.Duration
}

func (p *microVMProcess) Started(ctx context.Context) (sandbox.Started, error) {
	s, began := p.sandbox, time.Now()
	started, err := p.Process.Started(ctx)
	if err != nil {
		return started, err
	}
	started.Boot, started.Layers.VMM = time.Since(began), s.plan.Engine.Job.Machine.VMM
	p.booted, p.bootCPU = time.Since(p.asked), s.limiter.CPUTime(s.Proc())
	if p.limits.CPUTime > 0 {
		s.pollers = append(s.pollers, limits.StartPolling(limits.PollEvery, func() time.Duration {
			if s.limiter.CPUTime(s.Proc())-p.bootCPU >= p.limits.CPUTime {
				p.Stop(sandbox.CPUTime)
			}
			return limits.PollEvery
		}))
	}
	return started, nil
}

func (p *microVMProcess) Wait(stopped func()) *sandbox.Exit {
	exit := p.Process.Wait(stopped)
	exit.Lasted, exit.Usage.CPUTime = max(exit.Lasted-p.booted, 0), max(exit.Usage.CPUTime-p.bootCPU, 0)
	if !p.sandbox.running && exit.Reason == sandbox.Timeout { // no program ran, so the failed boot is the cause
		exit.Reason = ""
	}
	if exit.TimedOut { // if we were stopped, we heard late of the boot's end
		exit.Lasted = max(exit.Lasted, p.limits.Timeout)
	}
	return exit
}

// A timedEngine keeps the time limit in PID 1's place, and so ends as if PID 1 had killed it.
type timedEngine struct{ sandbox.Process }

func (e timedEngine) Wait(stopped func()) *sandbox.Exit {
	exit := e.Process.Wait(stopped)
	if exit.Status.ExitStatus() == wire.MachineTimedOut {
		exit.Status, exit.TimedOut = unix.WaitStatus(unix.SIGKILL), true
	}
	return exit
}
