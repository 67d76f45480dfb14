package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/backend"
	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
)

// A Server answers a session's control socket.
type Server struct {
	Session *backend.Session
	// Config changes when the session is widened.
	Config func() *Config
	// Done is closed once the session has its result.
	Done <-chan struct{}
	// Describe, Denials and Stop return what is sent as JSON. Stop closes the session, and may be called again.
	Describe, Denials, Stop func() any
	// Allow widens the session by a policy, given as JSON.
	Allow    func(policy []byte) error
	Snapshot func(name string) error

	answers sync.WaitGroup
}

// Serve calls listening once clients can connect, and returns when the session
// has ended. If idle is positive, it stops the session when no command has run for that long.
func (s *Server) Serve(idle time.Duration, listening func()) error {
	dir, err := state.Sessions.Make()
	if err != nil {
		return err
	}
	listener, err := listen(dir, s.Config().ID)
	if err != nil {
		return fmt.Errorf("make the session's socket in %s: %w; set JAIL_HOME to a folder that can hold one", dir, err)
	}
	ended, announceEnd := context.WithCancel(context.Background())
	s.answers.Go(func() { s.accept(ended, listener) })
	listening()
	s.awaitIdle(idle)
	_ = os.Remove(path.Join(dir, s.Config().ID))
	listener.Close()
	s.Stop()
	announceEnd()
	s.answers.Wait()
	return nil
}

// awaitIdle returns when the session has ended, or is idle and takes no more commands.
func (s *Server) awaitIdle(idle time.Duration) {
	if idle <= 0 {
		<-s.Done
	}
	for left := idle; left > 0; left = s.Session.RefuseIfIdle(idle) {
		select {
		case <-s.Done:
			return
		case <-time.After(left):
		}
	}
}

func (s *Server) accept(ended context.Context, listener *os.File) {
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
			time.Sleep(limits.PollEvery)
		case checkPeer(socket) != nil:
			unix.Close(socket)
		default:
			s.answers.Go(func() { s.answer(ended, &wire.Conn{File: os.NewFile(uintptr(socket), "client")}) })
		}
	}
}

func (s *Server) answer(ended context.Context, client *wire.Conn) {
	defer client.File.Close()
	// A session that has ended waits only briefly for a client to listen.
	defer context.AfterFunc(ended, func() { _ = client.File.SetDeadline(time.Now().Add(time.Second)) })()
	var hello greeting
	var reply welcome
	switch err := client.Receive(&hello); {
	case err != nil:
		return
	case hello.Purpose == toDescribe:
		reply.JSON, _ = json.Marshal(s.Describe())
	case hello.Purpose == toStop:
		reply.JSON, _ = json.Marshal(s.Stop())
	case hello.Purpose == toDenials:
		reply.JSON, _ = json.Marshal(s.Denials())
	case hello.Version != wire.Protocol:
		reply.Error = errOtherVersion.Error()
	case hello.Purpose != toRun:
		if err := s.change(hello.Purpose); err != nil {
			reply.Error = err.Error()
		}
	default:
		if client.Send(&reply) == nil && client.Send(s.Config()) == nil {
			sendFailure(client, s.relay(client))
		}
		return
	}
	_ = client.Send(&reply)
}

var errOtherVersion = errors.New("it was started by version " + wire.Protocol + " of jail; stop it and start another")

// change carries out a purpose that is followed by an argument.
func (s *Server) change(purpose string) error {
	if policy, found := strings.CutPrefix(purpose, toAllow); found {
		return s.Allow([]byte(policy))
	} else if name, found := strings.CutPrefix(purpose, toSnapshot); found {
		return s.Snapshot(name)
	}
	return errOtherVersion
}

// relay runs a client's command, and returns once the client has hung up or the command has failed.
func (s *Server) relay(client *wire.Conn) error {
	var first request
	if client.Receive(&first) != nil || first.Start == nil {
		return nil
	}
	recorder, streams := new(sandbox.Recorder), first.Start.Streams
	process, err := s.Session.Start(&first.Start.Process, streams, recorder)
	wire.CloseAll(streams.Files[:]...)
	if streams.Terminal != nil {
		wire.CloseAll(streams.Terminal.Outer)
	}
	if err != nil {
		return err
	}
	var obeying sync.WaitGroup
	obeying.Go(func() { obey(client, process.(*backend.Command)) })
	started, err := process.Started(context.Background())
	if err != nil {
		return err
	}
	_ = client.Send(&report{Started: &started})
	wire.CloseAll(started.Master)
	exit := process.Wait(func() { _ = client.Send(&report{Stopped: true}) })
	if exit.Lost != nil {
		return exit.Lost
	}
	seen := recorder.Record()
	_ = client.Send(&report{Exited: &exited{exit.Exited, exit.Usage, exit.Reason, seen.Denials, seen.Connections, seen.Warnings}})
	obeying.Wait() // its leftovers come last
	return nil
}

// obey carries out a client's requests until it is done or gone.
func obey(client *wire.Conn, command *backend.Command) {
	for {
		var next request
		switch err := client.Receive(&next); {
		case err != nil, next.Start != nil:
			// The program may have ended first, of the very SIGPIPE that its client's death caused.
			command.Abandon()
			return
		case next.Done:
			return
		case next.Signal != nil:
			command.Send(next.Signal)
		case next.Leftover != nil:
			command.Drain(next.Leftover)
		}
	}
}

// sendFailure says nothing of the session's end, which the client reads from the hang-up.
func sendFailure(client *wire.Conn, err error) {
	if failure, ok := errors.AsType[*wire.Failure](err); ok {
		_ = client.Send(&report{Failure: failure})
	} else if err != nil && !errors.Is(err, sandbox.ErrSessionEnded) {
		_ = client.Send(&report{Failure: &wire.Failure{Text: err.Error()}})
	}
}
