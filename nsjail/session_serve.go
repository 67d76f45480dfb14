package nsjail

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jail/jail/nsjail/internal/control"
	"github.com/jail/jail/nsjail/internal/plan"
)

// A SessionInfo describes a session that listens. Its JSON form is what
// jailctl session ls --json prints.
type SessionInfo struct {
	ID string `json:"id"`
	// Pid is the process that holds the session.
	Pid     int       `json:"pid"`
	Started time.Time `json:"started"`
	// Commands counts all that were started, and Running those not yet over.
	Commands int `json:"commands"`
	Running  int `json:"running"`
	// IdleMS is how long none has been running. At IdleLimitMS, unless that is 0, the session ends.
	IdleMS      float64 `json:"idle_ms"`
	IdleLimitMS float64 `json:"idle_limit_ms"`
	Limits      Limits  `json:"limits"`
}

// Serve lets the caller's other processes use the session by its ID, through
// [Policy.Session], [Sessions] and [StopSession]. It calls listening once they
// can, and returns what [Session.Wait] does. If idle is positive, the session
// is closed when no command has run for that long.
func (s *Session) Serve(idle time.Duration, listening func()) (*Result, error) {
	server := &control.Server{Session: s.backend, Config: s.config.Load, Done: s.report.done, Snapshot: s.Snapshot}
	server.Describe = func() any {
		started, running, idleFor := s.backend.Activity()
		return SessionInfo{
			ID: s.ID(), Pid: os.Getpid(), Started: s.began, Commands: started, Running: running,
			IdleMS: plan.Milliseconds(idleFor), IdleLimitMS: plan.Milliseconds(max(idle, 0)), Limits: exportLimits(s.config.Load().Defaults.Limits),
		}
	}
	server.Denials = func() any { return s.Denials() }
	server.Allow = func(text []byte) error {
		var more Policy
		if err := json.Unmarshal(text, &more); err != nil {
			return err
		}
		return s.Allow(more)
	}
	server.Stop = func() any {
		result, _ := s.Close()
		return result
	}
	if err := server.Serve(idle, listening); err != nil {
		return nil, err
	}
	return s.Wait()
}

// Sessions lists the caller's sessions that listen, oldest first.
func Sessions(ctx context.Context) ([]SessionInfo, error) {
	descriptions, err := control.List(ctx)
	if err != nil {
		return nil, err
	}
	list := make([]SessionInfo, len(descriptions))
	for i, description := range descriptions {
		if err := json.Unmarshal(description, &list[i]); err != nil {
			return nil, fmt.Errorf("describe a session: %w", err)
		}
	}
	slices.SortFunc(list, func(a, b SessionInfo) int { return a.Started.Compare(b.Started) })
	return list, nil
}

// StopSession closes a session that listens, and returns its result.
// If there is no such session, the error wraps [ErrNoSession].
func StopSession(ctx context.Context, id string) (*Result, error) {
	text, err := control.Stop(ctx, id)
	if err != nil {
		return nil, err
	}
	result := new(Result)
	if err := json.Unmarshal(text, result); err != nil {
		return nil, fmt.Errorf("session %s: %w", id, err)
	}
	return result, nil
}

// WidenSession is [Session.Allow] for a session that listens.
func WidenSession(ctx context.Context, id string, more Policy) error {
	text, err := json.Marshal(more)
	if err != nil {
		return err
	}
	return control.Allow(ctx, id, text)
}

// SessionDenials is [Session.Denials] for a session that listens.
func SessionDenials(ctx context.Context, id string) (denials []Denial, err error) {
	text, err := control.Denials(ctx, id)
	if err == nil {
		err = json.Unmarshal(text, &denials)
	}
	return denials, err
}
