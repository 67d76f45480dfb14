// Package relay is an engine's side of package transport. It runs in the sandbox, and makes
// a guest's programs look to the supervisor as if they ran there: it holds their streams, keeps
// their time limits, and carries their connections to the gateway's sockets.
//
// The guest is hostile. It can lie about its own programs, and can reach no more through here
// than a native program could: those streams, and the sandbox's loopback.
package relay

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/jail/jail/nsjail/engine/transport"
	"github.com/jail/jail/nsjail/internal/wire"
)

// ErrLost is the end of a guest that went away, or broke the protocol.
var ErrLost = errors.New("the guest has gone")

// errDeaf ends a guest that would let a command outlive its limits.
var errDeaf = errors.New("the guest did not end a command when it was told to, so the sandbox was ended")

// A Guest is one whose agent has answered.
type Guest struct {
	link       *transport.Link
	job        *wire.EngineJob
	supervisor wire.EngineConn
	// opening keeps a command's streams next to each other.
	opening sync.Mutex
	// delivered counts the connections from which the guest has no more to send.
	delivered counter

	mutex sync.Mutex
	cause error
}

// Connect returns once the agent is ready for programs. Closing the stream ends the wait.
func Connect(stream io.ReadWriteCloser, job *wire.EngineJob) (*Guest, error) {
	link, err := transport.EngineEnd(stream)
	if err != nil {
		return nil, err
	}
	g := &Guest{link: link, job: job}
	go g.acceptDials()
	hostname, _ := os.Hostname()
	err = g.ask(&transport.Request{Setup: &transport.Setup{
		Hostname: hostname, Pids: job.Pids, MemoryBytes: job.MemoryBytes, BuiltinProfile: job.BuiltinProfile, Names: job.Names, ListWrites: job.ListWrites,
	}})
	if err == nil && job.Network != nil {
		err = g.openNetwork(job.Network)
	}
	if err != nil {
		link.Close()
		return nil, err
	}
	return g, nil
}

// Serve runs the job's program, or its session, and returns the last report for the supervisor.
func (g *Guest) Serve(supervisor wire.EngineConn) (last wire.EngineReport, err error) {
	if g.supervisor = supervisor; g.job.Resident {
		return g.serveSession()
	}
	return g.serveProgram()
}

// Conclude sends the last report, or err in its place. whyLost explains [ErrLost].
func Conclude(supervisor wire.EngineConn, level string, last wire.EngineReport, err error, whyLost func() string) error {
	failure, _ := errors.AsType[*wire.Failure](err)
	switch {
	case err == nil:
	case failure != nil && (failure.Step == wire.StepExec || failure.Step == wire.StepChdir):
		last = wire.EngineReport{Failure: failure}
	case errors.Is(err, ErrLost):
		last = wire.EngineReport{Failure: &wire.Failure{Text: "--isolation " + level + ": " + whyLost()}}
	default:
		last = wire.EngineReport{Failure: &wire.Failure{Text: "--isolation " + level + ": " + err.Error()}}
	}
	return supervisor.Send(last)
}

// open starts a stream, and waits for its first report.
func (g *Guest) open(request *transport.Request) (stream *transport.Stream, report transport.Report, err error) {
	g.opening.Lock()
	stream, err = transport.Open(g.link, request)
	g.opening.Unlock()
	if err != nil {
		return nil, report, g.lost()
	}
	report, err = g.receive(stream)
	if err == nil && report.Failure != nil {
		err = report.Failure
	}
	if err != nil {
		_ = stream.Reset()
		return nil, report, err
	}
	return stream, report, nil
}

// ask makes a request whose whole answer is one report.
func (g *Guest) ask(request *transport.Request) error {
	stream, _, err := g.open(request)
	if err == nil {
		stream.Close()
	}
	return err
}

// receive ends the guest if what comes is no report.
func (g *Guest) receive(stream *transport.Stream) (report transport.Report, err error) {
	if err := wire.Read(stream, wire.MaxEngineReport, &report); err != nil {
		return transport.Report{}, g.lost()
	}
	return report, nil
}

func (g *Guest) lost() error { return g.end(ErrLost) }

// end breaks the link, and returns the first cause that it was given.
func (g *Guest) end(cause error) error {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.cause == nil {
		g.cause = cause
		go g.link.Close() // which waits for a write that the guest may never take
	}
	return g.cause
}

func wrap(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", action, err)
}
