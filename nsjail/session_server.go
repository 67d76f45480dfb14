package nsjail

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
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

// Sessions lists the caller's sessions that listen, oldest first.
func Sessions(ctx context.Context) ([]SessionInfo, error) {
	dir, err := state.Sessions.Path()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	list := []SessionInfo{}
	for _, entry := range entries {
		var info SessionInfo
		if err := askSession(ctx, entry.Name(), toDescribe, &info); err == nil {
			list = append(list, info)
		} else if !errors.Is(err, errNoSession) || ctx.Err() != nil {
			return nil, err
		}
	}
	slices.SortFunc(list, func(a, b SessionInfo) int { return a.Started.Compare(b.Started) })
	return list, nil
}

// StopSession closes a session that listens, and returns its result.
func StopSession(ctx context.Context, id string) (*Result, error) {
	result := new(Result)
	if err := askSession(ctx, id, toStop, result); err != nil {
		return nil, err
	}
	return result, nil
}

func askSession(ctx context.Context, id, purpose string, answer any) error {
	conn, text, err := dial(ctx, id, purpose)
	if err == nil {
		conn.File.Close()
		err = json.Unmarshal(text, answer)
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("session %s: %w", id, err)
	}
	return nil
}

// A server answers a session's control socket.
type server struct {
	*Session
	idle    time.Duration
	answers sync.WaitGroup
}

// Serve lets the caller's other processes use the session by its ID, through
// [Policy.Session], [Sessions] and [StopSession]. It calls listening once they
// can, and returns what [Session.Wait] does. If idle is positive, the session
// is closed when no command has run for that long.
func (s *Session) Serve(idle time.Duration, listening func()) (*Result, error) {
	dir, err := state.Sessions.Make()
	if err != nil {
		return nil, err
	}
	listener, err := listen(dir, s.ID())
	if err != nil {
		return nil, fmt.Errorf("make the session's socket in %s: %w; set JAIL_HOME to a folder that can hold one", dir, err)
	}
	v := &server{Session: s, idle: max(idle, 0)}
	v.answers.Go(func() { v.accept(listener) })
	listening()
	v.awaitIdle()
	_ = os.Remove(path.Join(dir, s.ID()))
	listener.Close()
	result, err := s.Close()
	v.answers.Wait()
	return result, err
}

// listen names the socket only once it listens: one that refuses is taken for stale.
func listen(dir, id string) (*os.File, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	draft := id + ".new"
	defer os.Remove(path.Join(dir, draft))
	_ = unix.Fchmod(socket, 0o600)
	if err = atSocket(dir, draft, func(address unix.Sockaddr) error { return unix.Bind(socket, address) }); err == nil {
		err = unix.Listen(socket, unix.SOMAXCONN)
	}
	if err == nil {
		err = unix.Rename(path.Join(dir, draft), path.Join(dir, id))
	}
	if err != nil {
		unix.Close(socket)
		return nil, err
	}
	return os.NewFile(uintptr(socket), "control socket"), nil
}

// awaitIdle returns when the session has ended, or is idle and takes no more commands.
func (v *server) awaitIdle() {
	if v.idle == 0 {
		<-v.run.done
		return
	}
	for left := v.idle; left > 0; {
		select {
		case <-v.run.done:
			return
		case <-time.After(left):
		}
		v.mutex.Lock()
		left = v.idle - v.idleFor()
		v.closed = v.closed || left <= 0
		v.mutex.Unlock()
	}
}

// idleFor needs the mutex.
func (s *Session) idleFor() time.Duration {
	if len(s.running) > 0 {
		return 0
	}
	return time.Since(s.lastBusy)
}

func (v *server) accept(listener *os.File) {
	raw, _ := listener.SyscallConn()
	for {
		var socket int
		var err error
		if raw.Read(func(fd uintptr) bool {
			socket, _, err = unix.Accept4(int(fd), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
			return err != unix.EAGAIN
		}) != nil {
			return
		}
		switch {
		case err != nil: // out of descriptors, for now
			time.Sleep(pollEvery)
		case checkPeer(socket) != nil:
			unix.Close(socket)
		default:
			v.answers.Go(func() { v.answer(&wire.Conn{File: os.NewFile(uintptr(socket), "client")}) })
		}
	}
}

// clientGrace is how long a session that has ended waits for a client to listen.
const clientGrace = time.Second

func (v *server) answer(client *wire.Conn) {
	answered := make(chan struct{})
	defer close(answered)
	defer client.File.Close()
	go func() {
		select {
		case <-answered:
		case <-v.run.done:
			_ = client.File.SetDeadline(time.Now().Add(clientGrace))
		}
	}()
	var hello greeting
	var reply welcome
	switch err := client.Receive(&hello); {
	case err != nil:
		return
	case hello.Purpose == toDescribe:
		reply.JSON, _ = json.Marshal(v.describe())
	case hello.Purpose == toStop:
		result, _ := v.Close()
		reply.JSON, _ = json.Marshal(result)
	case hello.Purpose != toRun || hello.Version != wire.Protocol:
		reply.Error = "it was started by version " + wire.Protocol + " of jail; stop it and start another"
	default:
		if client.Send(&reply) == nil && client.Send(&v.terms) == nil {
			v.relay(client)
		}
		return
	}
	_ = client.Send(&reply)
}

func (v *server) describe() SessionInfo {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return SessionInfo{
		ID: v.terms.ID, Pid: os.Getpid(), Started: v.began, Commands: v.commands, Running: len(v.running),
		IdleMS: milliseconds(v.idleFor()), IdleLimitMS: milliseconds(v.idle), Limits: v.terms.Limits,
	}
}

func failed(err error) *sessionReport {
	return &sessionReport{Report: wire.Report{Failure: &wire.Failure{Text: err.Error()}}}
}

// relay joins a client to a member, until the client hangs up.
func (v *server) relay(client *wire.Conn) {
	var first sessionRequest
	if client.Receive(&first) != nil || first.Order == nil {
		return
	}
	m := &member{session: v.Session}
	err := m.start(first.Order)
	wire.CloseAll(first.Order.Spawn.Streams[:]...)
	if terminal := first.Order.Spawn.Terminal; terminal != nil {
		wire.CloseAll(terminal.Outer)
	}
	if err != nil {
		_ = client.Send(failed(err))
		return
	}
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		defer m.hangUp()
		for {
			var request sessionRequest
			if client.Receive(&request) != nil || request.Order != nil {
				// The program may have ended first, of the very SIGPIPE that its client's death caused.
				_ = v.run.room.send(&wire.Request{KillMarked: m.mark})
				return
			} else if request.Done {
				return
			}
			_ = m.send(&request)
		}
	}()
	for {
		heard, err := m.receive()
		if err != nil {
			_ = client.Send(failed(err))
			return
		}
		_ = client.Send(heard)
		if started := heard.Report.Started; started != nil {
			wire.CloseAll(started.Master)
		} else if !heard.Report.Stopped {
			<-gone // its leftovers come last
			return
		}
	}
}
