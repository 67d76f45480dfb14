package nsjail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/backend"
	"github.com/jail/jail/nsjail/internal/control"
	"github.com/jail/jail/nsjail/internal/gateway"
	"github.com/jail/jail/nsjail/internal/hook"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/transfer"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/option"
)

// A Session is a sandbox that lasts over many commands. Files and background
// processes persist from one to the next. It is safe for concurrent use.
type Session struct {
	report  *report
	own     ownSandbox
	backend *backend.Session
	// config is replaced whole by Allow, which holds widening.
	config   atomic.Pointer[control.Config]
	widening sync.Mutex
	began    time.Time
}

// StartSession builds the sandbox that template describes, with its Policy,
// Launcher, Helper and Warn, and keeps it until [Session.Close] or until ctx
// is done.
//
// The policy's Timeout, CPUTime and MaxOutput bound each command. Its other
// limits bound all the session's processes together.
func StartSession(ctx context.Context, template *Cmd) (*Session, error) {
	// The log names this as the session's command. A session has no output to capture.
	cmd := &Cmd{
		Args: []string{"(session)"}, Policy: template.Policy, Stdout: io.Discard, Stderr: io.Discard,
		Launcher: template.Launcher, Helper: template.Helper, Warn: template.Warn, ctx: ctx,
	}
	// Files count as memory, and would leave no room for the command that removes them.
	if p := &cmd.Policy; p.Disk == 0 && p.Memory >= minMemory && !p.DiskBacked {
		p.Disk = min(option.DefaultDisk, p.Memory/4*3)
	}
	r := newReport(cmd)
	s := &Session{report: r}
	hooks := hook.From[hook.Session](r.ctx)
	cmd.amend = func(d *draft) error { return hooks.Amend(d.mounts) }
	if err := r.try([]func() error{r.markLast, template.checkForSession, s.begin}); err != nil {
		s.own.finish(nil)
		r.conclude(r.refuse(err, ""))
		s.own.close()
		return nil, r.err
	}
	hooks.Started(s.backend, s.own.plan, s.own.attachments)
	go s.supervise()
	return s, nil
}

// checkForSession refuses a template that no session can have.
func (c *Cmd) checkForSession() error {
	switch p := c.Policy; {
	case c.inSession():
		return &PolicyError{errors.New("--session: a session cannot start inside another; drop it")}
	case p.Isolation == "wasm":
		return &PolicyError{errors.New("--isolation wasm runs one module, and has no sessions; drop it, or run each module with jail")}
	case slices.Contains(p.Without, Namespaces):
		return &PolicyError{errors.New("--without namespaces: a session cannot do without them; drop it, or run each command with jail")}
	}
	if o := option.Unsupported(&c.Policy, sessionFeatures); o != nil {
		return &PolicyError{refuseInSession(o)}
	}
	return nil
}

const sessionFeatures = option.Basics | option.Mounts | option.Network | option.Sessions | option.Syscalls | option.Layering | option.Engines | option.Machine

// refuseInSession says why no session, and no command in one, can have an option.
func refuseInSession(o *option.Option) error {
	if o.Needs == option.Scan {
		return errors.New("--scan cannot follow a session's commands; run jailctl scan first, or run the command with jail alone")
	}
	return errors.New(o.Label() + " needs a sandbox of its own; drop it, or run the command with jail alone")
}

func (s *Session) begin() error {
	r := s.report
	if err := s.own.create(r, true); err != nil {
		return err
	}
	if err := s.own.await(r); err != nil {
		return err
	}
	r.recorder.Warn(s.own.warnings...)
	s.backend, s.began = s.own.Sandbox.(*backend.Session), time.Now()
	started, err := s.backend.Begin(r.ctx, attached[sandbox.Observer](&s.own))
	if err != nil {
		return err
	}
	p, policy := s.own.plan, &r.cmd.Policy
	r.noteStart(started, p.Limits)
	config := &control.Config{
		ID:        p.ID,
		Defaults:  plan.Process{Spawn: wire.Spawn{Env: p.Spawn.Env, Dir: p.Spawn.Dir}, Profile: p.Profile, Limits: p.Limits, CallerEnv: p.CallerEnv},
		MaxOutput: policy.MaxOutput, DirChosen: policy.Dir != "", Audit: policy.Audit, Image: policy.Image, Secrets: policy.Secrets,
		Outline: s.own.view.Outline(), Identity: p.Identity, Layers: started.Layers, Lacks: started.Lacks, Warnings: s.own.warnings,
	}
	if policy.Audit != "" && policy.Audit != audit.Off { // a command's caller may be in another folder
		config.Audit, _ = audit.Path(policy.Audit)
	}
	config.Protect = convert(policy.Protect, func(name string) string { name, _ = hostfs.Abs(name); return name })
	s.config.Store(config)
	return nil
}

func (s *Session) supervise() {
	r := s.report
	stopWatching := context.AfterFunc(r.ctx, func() { s.backend.Stop(sandbox.Cancelled) })
	exit := s.backend.Wait()
	stopWatching()
	r.result.Layers.Unconfined = r.recorder.Record().Unconfined
	r.noteExit(exit, s.began)
	s.own.finish(exit)
	r.conclude(sandbox.Judge(exit, s.own.plan.HostLimits(), r.recorder.Record()))
	s.own.close()
	close(r.done)
}

// ID names the session, and is the ID of its result.
func (s *Session) ID() string { return s.config.Load().ID }

// Command returns a Cmd that runs in the session, with streams, limits and a
// result of its own. Several may run at once.
//
// Its zero Policy is the session's. It may set Env and Dir, lower a limit
// other than Disk, and choose the "strict" Seccomp; Start refuses all else.
// Wait returns when the program ends. What that leaves running stays, unless
// it was killed: by ctx, a limit or SIGKILL.
func (s *Session) Command(ctx context.Context, name string, arg ...string) *Cmd {
	cmd := CommandContext(ctx, name, arg...)
	cmd.session, cmd.Launcher, cmd.Helper = s, s.report.cmd.Launcher, s.report.cmd.Helper
	return cmd
}

// Changes lists the changes made so far to the policy's CopyOnWrite and Inputs.
// It warns if the list is cut short.
func (s *Session) Changes() ([]Change, error) {
	changes, omitted, err := s.ListChanges()
	if omitted > 0 {
		s.report.recorder.Warn(fmt.Sprintf("the list has only the first %d changes, and leaves out %d", len(changes), omitted))
	}
	return changes, err
}

// ListChanges is like [Session.Changes], but counts what it leaves out, as [Result.ChangesOmitted] does.
func (s *Session) ListChanges() (changes []Change, omitted int, err error) {
	err = s.backend.WhileOpen(func() (err error) {
		var listed []sandbox.Change
		for _, trees := range attached[*transfer.Trees](&s.own) {
			listed, omitted, err = trees.List()
		}
		changes = convert(listed, toChange)
		return err
	})
	return changes, omitted, err
}

// Denials lists what the session's commands have been refused so far, including
// those that still run.
func (s *Session) Denials() []Denial {
	for _, g := range attached[*gateway.Gateway](&s.own) {
		g.CatchUp()
	}
	return convert(s.report.recorder.Record().Denials, toDenial)
}

// Close ends every process, and returns what [Session.Wait] does. It may be
// called more than once.
func (s *Session) Close() (*Result, error) {
	s.backend.Stop(sandbox.Exited)
	return s.Wait()
}

// Wait returns once the session has ended, with the result of the whole: its
// outputs, changes, connections and denials. Kept changes go by its ID.
func (s *Session) Wait() (*Result, error) {
	<-s.report.done
	return &s.report.result, s.report.err
}
