// Package hook is how package hosted reaches into a session of package nsjail.
// Its hooks travel in a context, since any name that nsjail exported for them would be promised for ever.
package hook

import (
	"context"

	"github.com/jail/jail/nsjail/internal/backend"
	"github.com/jail/jail/nsjail/internal/control"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
)

// Session hooks nsjail.StartSession.
type Session struct {
	// Edit, if set, has the last word on the plan.
	Edit func(*mounts.Editor) error

	// These are set once the session has started.
	Backend     *backend.Session
	Plan        *plan.Plan
	Attachments []sandbox.Attachment
}

func (s *Session) Amend(editor *mounts.Editor) error {
	if s.Edit == nil {
		return nil
	}
	return s.Edit(editor)
}

func (s *Session) Started(session *backend.Session, p *plan.Plan, attachments []sandbox.Attachment) {
	s.Backend, s.Plan, s.Attachments = session, p, attachments
}

// Command hooks a command of a session.
type Command struct {
	// Edit has the last word on the command, before it is logged.
	Edit func(*Draft) error
}

// A Draft is a command that has been checked against its session.
type Draft struct {
	*plan.Builder
	// Policy is the *nsjail.Policy that will be logged, a type which this package lies beneath.
	Policy  any
	Session *control.Config
	View    *mounts.View
	// Starter may be replaced. Attachments may be added, which it must open, and the run finishes.
	Starter     sandbox.Starter
	Attachments []sandbox.Attachment
}

func (c *Command) Amend(draft *Draft) error {
	if c.Edit == nil {
		return nil
	}
	return c.Edit(draft)
}

type key[T any] struct{}

// With returns a context that carries a hook.
func With[T Session | Command](ctx context.Context, hook *T) context.Context {
	return context.WithValue(ctx, key[T]{}, hook)
}

// From returns a context's hook, or one that does nothing.
func From[T Session | Command](ctx context.Context) *T {
	if hook, ok := ctx.Value(key[T]{}).(*T); ok {
		return hook
	}
	return new(T)
}
