// Package hosted is what jailctl needs of a session beyond the API: commands with raw streams,
// copies in and out, connections to any port inside, pausing, metrics and a narrower network.
//
// It is not an API, and may change in any release. Use package nsjail.
package hosted

import (
	"context"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/internal/backend"
	"github.com/jail/jail/nsjail/internal/hook"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
)

// The accounts that callers of a hosted interpreter expect.
const (
	User     = "user"
	Home     = "/home/user"
	Root     = "root"
	RootHome = "/root"
)

// A Session is safe for concurrent use.
type Session struct {
	*nsjail.Session
	backend     *backend.Session
	plan        *plan.Plan
	attachments []sandbox.Attachment
}

// Start is like [nsjail.StartSession]. With asUser, the root is writable, and the user is [User].
func Start(ctx context.Context, template nsjail.Cmd, asUser bool) (*Session, error) {
	hooks, policy := new(hook.Session), &template.Policy
	if asUser {
		policy.WritableRoot, policy.Caches = true, slices.Clone(policy.Caches)
		for i, cache := range policy.Caches {
			policy.Caches[i] = strings.Replace(cache, ":~/", ":"+Home+"/", 1)
		}
		hooks.Edit = func(e *mounts.Editor) error {
			e.RenameUser(User, Home, RootHome, "/code")
			if e.Plan.Spawn.Dir == plan.WorkDir && policy.Dir == "" && len(policy.Inputs)+len(policy.Files) == 0 && e.ShareAt(plan.WorkDir) == nil {
				e.Plan.Spawn.Dir = Home
			}
			return nil
		}
	}
	session, err := nsjail.StartSession(hook.With(ctx, hooks), &template)
	if err != nil {
		return nil, err
	}
	return &Session{session, hooks.Backend, hooks.Plan, hooks.Attachments}, nil
}

// attachment returns the zero T if the session has none.
func attachment[T any](s *Session) (found T) {
	for _, each := range s.attachments {
		if t, ok := each.(T); ok {
			return t
		}
	}
	return found
}

// Limits are the session's. Those on time and output bound each command.
func (s *Session) Limits() nsjail.Limits {
	l := s.plan.Limits
	return nsjail.Limits{
		MemoryBytes: l.MemoryBytes, CPUs: l.CPUs, Pids: l.Pids, DiskBytes: l.DiskBytes,
		TimeoutMS: plan.Milliseconds(l.Timeout), CPUTimeMS: plan.Milliseconds(l.CPUTime), MaxOutputBytes: l.OutputBytes,
	}
}

// Dir is the folder that commands start in.
func (s *Session) Dir() string { return s.plan.Spawn.Dir }
