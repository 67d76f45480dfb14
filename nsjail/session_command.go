package nsjail

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/control"
	"github.com/jail/jail/nsjail/internal/gateway"
	"github.com/jail/jail/nsjail/internal/hook"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/option"
)

// join takes the place of build for a command in a session, whose sandbox is already there.
func (r *run) join() (err error) {
	var config *control.Config
	if s := r.cmd.session; s != nil {
		r.starter, config = s.backend, s.config.Load()
	} else if r.client, err = control.Dial(r.ctx, r.cmd.Policy.Session); err == nil {
		r.starter, config = r.client, &r.client.Config
	} else {
		return err
	}
	// The log gets the policy as the session completes it, and the caller's Cmd stays as it is.
	own := *r.cmd
	r.cmd = &own
	d := &commandDraft{draft: draft{cmd: r.cmd, policy: &r.cmd.Policy}, session: config, view: config.Outline.View()}
	hooked := &hook.Draft{Builder: &d.Builder, Policy: d.policy, Session: config, View: d.view, Starter: r.starter}
	amend := func() error { return hook.From[hook.Command](r.ctx).Amend(hooked) }
	if err := r.try([]func() error{d.checkCommand, d.checkOptions, d.tightenLayers, d.tightenLimits, d.inheritProgram, amend}); err != nil {
		return &PolicyError{err}
	}
	r.starter, r.own.attachments, r.cmd.Policy.Image = hooked.Starter, hooked.Attachments, config.Image
	r.program, r.view, r.warnings, r.result.Limits = &d.Process, d.view, d.Warnings, exportLimits(d.Limits)
	if err := r.logStart(nil); err != nil {
		return &PolicyError{err}
	}
	return r.openStreams(config.Identity)
}

// A commandDraft resolves the policy of one command against its session's, which it may only tighten.
type commandDraft struct {
	draft
	session *control.Config
	view    *mounts.View
}

// checkOptions fails closed: an option is refused unless its row says that a command may set it.
func (d *commandDraft) checkOptions() error {
	asked := *d.policy
	if asked.Session != "" && asked.Session != d.session.ID {
		return fmt.Errorf("--session %s: this command belongs to session %s; drop it", asked.Session, d.session.ID)
	}
	if asked.Audit == d.session.Audit {
		asked.Audit = ""
	}
	d.policy.Session, d.policy.Audit = d.session.ID, d.session.Audit   // a refusal is logged there too
	d.policy.Secrets = slices.Concat(d.session.Secrets, asked.Secrets) // and without their keys
	if o := option.Unsupported(&asked, sessionFeatures); o != nil {
		return refuseInSession(o)
	}
	for o := range option.Used(&asked) {
		if name := o.Label(); !o.PerCommand {
			if o.Group == "" {
				name = "Policy." + o.Field
			}
			return fmt.Errorf("%s cannot be given to one command in a session; give it when the session starts", name)
		}
	}
	return nil
}

func (d *commandDraft) tightenLayers() error {
	has := map[Layer]bool{Namespaces: true, Landlock: d.session.Layers.LandlockABI > 0, Seccomp: d.session.Layers.Seccomp != "none", Cgroup: len(d.session.Lacks) == 0}
	for _, layer := range d.policy.Without {
		if has[layer] {
			return fmt.Errorf("--without %s would widen the session's policy; give it when the session starts", layer)
		}
	}
	if err := d.resolveLayers(); err != nil {
		return err
	}
	for _, layer := range d.policy.Require {
		if !has[layer] {
			return fmt.Errorf("--require %s: the session runs without it; give it when the session starts", layer)
		}
	}
	for _, warning := range d.session.Warnings {
		if !d.NoCgroup || !strings.Contains(warning, "--without cgroup") {
			d.Warn(warning)
		}
	}
	// Only these are known to be no wider than the session's.
	own := d.session.Layers.Seccomp
	d.Profile = cmp.Or(d.policy.Seccomp, own)
	tighter := map[string][]string{"none": {"default", "strict"}, "default": {"strict"}}
	if d.Profile != own && !slices.Contains(tighter[own], d.Profile) {
		return fmt.Errorf("--seccomp %s could widen the session's profile, %s; give it when the session starts", d.Profile, own)
	}
	return nil
}

func (d *commandDraft) tightenLimits() (problem error) {
	p, most := d.policy, d.session.Defaults.Limits
	tighten(&problem, "--memory", &p.Memory, most.MemoryBytes)
	tighten(&problem, "--cpus", &p.CPUs, most.CPUs)
	tighten(&problem, "--pids", &p.Pids, most.Pids)
	tighten(&problem, "--disk", &p.Disk, most.DiskBytes)
	tighten(&problem, "--timeout", &p.Timeout, most.Timeout)
	tighten(&problem, "--cpu-time", &p.CPUTime, most.CPUTime)
	if d.session.MaxOutput != 0 {
		tighten(&problem, "--max-output", &p.MaxOutput, most.OutputBytes)
	}
	p.Truncate = p.Truncate || most.Truncate
	problem = cmp.Or(problem, d.resolveLimits())
	d.Limits.Disk = most.Disk
	return problem
}

// tighten gives an unset limit the session's, where 0 is none, and refuses a wider one.
func tighten[T option.Number](problem *error, flag string, value *T, most T) {
	limit, ok := option.Lower(*value, most)
	if !ok {
		*problem = fmt.Errorf("%s would widen the session's limit of %v; lower it, or start a session that allows more", flag, most)
	}
	*value = cmp.Or(limit, Unlimited)
}

// inheritProgram starts from the session's variables and working folder.
func (d *commandDraft) inheritProgram() error {
	defaults := d.session.Defaults
	d.Spawn.Dir, d.Spawn.Env, d.CallerEnv = defaults.Spawn.Dir, slices.Clone(defaults.Spawn.Env), slices.Clone(defaults.CallerEnv)
	// A command that comes over the socket has a working folder of its own on the host.
	if d.cmd.session == nil && !d.session.DirChosen {
		d.Spawn.Dir = cmp.Or(d.view.WorkingPlace(), d.Spawn.Dir)
	}
	d.enterDir()
	if term := os.Getenv("TERM"); term != "" {
		d.SetEnv("TERM", term)
	}
	if err := d.AddCallerEnv(d.policy.Env); err != nil {
		return err
	}
	return gateway.CheckCommand(&d.Builder, d.session.Secrets, d.cmd.Foreign)
}
