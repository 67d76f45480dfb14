package nsjail

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/nsjail/internal/backend"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
)

// An ownSandbox is one that this process builds and ends, for one command or for a session.
type ownSandbox struct {
	sandbox.Sandbox
	init *backend.Init
	plan *plan.Plan
	view *mounts.View
	// attachments are those that have been opened.
	attachments []sandbox.Attachment
	warnings    []string
}

// create plans the sandbox, and has PID 1 begin to build it.
func (s *ownSandbox) create(r *report, resident bool) error {
	// PID 1 takes longest, so it starts first, and does nothing until it is told.
	waived := r.cmd.Policy.Without
	if !slices.Contains(waived, Cgroup) && !cgroup.IsV1() {
		_, _ = cgroup.Find() // this may move us to another cgroup, which PID 1 must be born in
	}
	launcher, initErr := r.cmd.launcher()
	if initErr == nil {
		s.init, initErr = backend.StartInit(launcher, slices.Contains(waived, Namespaces), resident || r.cmd.Policy.Keep || len(r.cmd.Policy.Publish) > 0)
	}
	d := &draft{cmd: r.cmd}
	d.Resident = resident
	if err := d.resolve(r.result.ID); err != nil {
		return &PolicyError{err}
	}
	r.result.Limits = exportLimits(d.Limits)
	// A share must hide the log's files, and a log that the caller named can refuse the run. Any other can wait until PID 1 is busy.
	if d.namesHostFiles() || d.policy.Audit != "" {
		if err := r.logStart(d); err != nil {
			return &PolicyError{err}
		}
	}
	var err error
	if s.plan, s.view, err = d.freeze(cgroup.Find); err != nil {
		return &PolicyError{err}
	}
	if err := cmp.Or(initErr, r.ctx.Err()); err != nil {
		return err
	}
	if err := s.init.MapIDs(s.plan); err != nil {
		return err
	}
	r.result.Layers.Isolation = s.plan.Level
	r.recorder.Unconfine(s.plan.Unconfined...)
	var handles sandbox.Handles
	if resident || !reflect.ValueOf(r.cmd.Policy).IsZero() { // the default policy needs none
		for _, attachment := range d.attachments(s.plan, s.view) {
			s.attachments = append(s.attachments, attachment)
			if err := attachment.Open(&handles, r.recorder); err != nil {
				return err
			}
		}
	}
	s.Sandbox, err = d.backend.Create(s.init, s.plan, &handles, r.recorder)
	if !r.logTried {
		_ = r.logStart(d) // it only warns
	}
	return err
}

// attached lists those of the attachments that are a T.
func attached[T any](s *ownSandbox) (found []T) {
	for _, attachment := range s.attachments {
		if t, ok := attachment.(T); ok {
			found = append(found, t)
		}
	}
	return found
}

// await returns once the sandbox is built and its attachments have done their part.
func (s *ownSandbox) await(r *report) (err error) {
	s.warnings, err = s.Ready(r.ctx, func(in sandbox.Interior) error {
		for _, attacher := range attached[sandbox.Attacher](s) {
			if err := attacher.Attach(r.ctx, in); err != nil {
				return err
			}
		}
		if inputs := r.recorder.Record().Inputs; len(inputs) > 0 && r.log != nil {
			return r.logFailed(r.log.Inputs(inputs))
		}
		return nil
	})
	return err
}

// finish has the attachments do their last work. If exit is nil no program ran, and the sandbox is destroyed first.
func (s *ownSandbox) finish(exit *sandbox.Exit) {
	if exit == nil && s.init != nil {
		s.init.Destroy()
	}
	for _, attachment := range slices.Backward(s.attachments) {
		attachment.Finish(exit)
	}
}

func (s *ownSandbox) close() {
	if s.Sandbox != nil {
		s.Close()
	}
}
