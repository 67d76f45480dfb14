// Package hook is how package hosted reaches into a session of package nsjail.
// Its hooks travel in a context, since any name that nsjail exported for them would be promised for ever.
package hook

import (
	"context"

	"github.com/jail/jail/nsjail/internal/backend"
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
	// Edit has the last word on the program, before it is logged. Starter then starts it.
	Edit    func(*plan.Process)
	Starter sandbox.Starter
}

// Intercept returns what starts the program, which is usual if there is no hook.
func (c *Command) Intercept(program *plan.Process, usual sandbox.Starter) sandbox.Starter {
	if c.Starter == nil {
		return usual
	}
	c.Edit(program)
	return c.Starter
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
