package nsjail

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jail/jail/nsjail/internal/gateway"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/option"
)

// Allow adds to a running session the AllowHosts, AllowURLs, AllowInternet, AddHosts, Publish, AllowPackages
// and WithDeps of more, which may set nothing else. It is logged like a command. Commands that start
// afterwards get the variables that point clients at the gateway.
func (s *Session) Allow(more Policy) error {
	s.widening.Lock()
	defer s.widening.Unlock()
	config, refusal := *s.config.Load(), checkWidening(&more)
	more.Session, more.Audit = config.ID, config.Audit
	r := newReport(&Cmd{Args: []string{"(session allow)"}, Policy: more, Warn: s.report.cmd.Warn})
	b := &plan.Builder{Plan: plan.Plan{Process: config.Defaults}}
	b.Spawn.Env, b.Unconfined = slices.Clone(b.Spawn.Env), slices.Clone(config.Layers.Unconfined)
	// The record comes first, so that nothing is granted unlogged.
	err := errors.Join(refusal, r.logStart(nil))
	if err == nil {
		err = s.backend.WhileOpen(func() error {
			return attached[*gateway.Gateway](&s.own)[0].Widen(b, networkRequest(&more, false), s.backend.OpenNetwork)
		})
	}
	if err != nil {
		r.conclude(r.refuse(&PolicyError{err}, ""))
		return r.err
	}
	config.Defaults, config.Layers.Unconfined = b.Process, b.Unconfined
	s.config.Store(&config)
	s.report.recorder.Unconfine(b.Unconfined...)
	r.recorder.Warn(b.Warnings...)
	r.conclude(sandbox.Verdict{Status: sandbox.Exited})
	return nil
}

func checkWidening(more *Policy) error {
	const flags = "--allow-host, --allow-url, --allow-internet, --add-host, --allow-package, --with-deps or --publish"
	used := slices.Collect(option.Used(more))
	for _, o := range used {
		if o.Needs != option.Network || o.Field == "Secrets" || o.Field == "PackageFiles" {
			return fmt.Errorf("--%s cannot be added to a running session; give it when the session starts, or add only %s", o.Name, flags)
		}
	}
	if len(used) == 0 {
		return errors.New("there is nothing to allow; give " + flags)
	}
	return nil
}
