package backend

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/option"
)

// answerTimeout is how long a guest has to answer an order that starts no command.
const answerTimeout = 30 * time.Second

// withGuest is a level whose engine has an agent in another kernel, and so has sessions and a network.
type withGuest struct{ Backend }

func (w withGuest) Features() option.Features {
	return w.Backend.Features() | option.Network | option.Sessions
}

func (w withGuest) Amend(b *plan.Builder, editor *mounts.Editor) error {
	// As natively, a name that is looked up with no gateway is a denial.
	b.Setup.SendNames = b.Profile != "strict" && (b.Setup.Network == nil || !b.Setup.Network.Egress)
	return w.Backend.Amend(b, editor)
}

func (w withGuest) Create(init *Init, p *plan.Plan, handles *sandbox.Handles, recorder *sandbox.Recorder) (sandbox.Sandbox, error) {
	s, err := w.Backend.Create(init, p, handles, recorder)
	if !p.Resident {
		return s, err
	}
	engine := s.(interface{ base() *engineSandbox }).base()
	return &Session{nativeSandbox: engine.nativeSandbox, guest: &guest{sandbox: s, engine: engine}, running: map[uint64]*Command{}}, err
}

func (s *engineSandbox) base() *engineSandbox { return s }

// A guest is the other kernel of a session. To PID 1 the session is a run of one program, the
// engine, which takes the orders that a resident PID 1 would.
type guest struct {
	// sandbox is the level's own, which is built on engine.
	sandbox sandbox.Sandbox
	engine  *engineSandbox
	process sandbox.Process
}

// boot returns once the guest can start commands.
func (g *guest) boot(ctx context.Context, p *plan.Plan, recorder *sandbox.Recorder) (started sandbox.Started, err error) {
	resident := p.Process
	resident.Spawn.Timeout, resident.Limits.Timeout, resident.Limits.CPUTime = 0, 0, 0
	if g.process, err = g.sandbox.Start(&resident, sandbox.Streams{}, recorder); err != nil {
		return started, err
	}
	if started, err = g.process.Started(ctx); err != nil || g.engine.running {
		return started, err
	}
	// A run would go on to say how its engine ended, but a session would seem to have started.
	if verdict := sandbox.Judge(g.wait(), p.HostLimits(), recorder.Record()); verdict.Err != nil {
		return started, verdict.Err
	}
	return started, errors.New("--isolation " + p.Level + ": the guest was killed as it started; raise --memory")
}

func (g *guest) wait() *sandbox.Exit {
	exit := g.process.Wait(func() {})
	if exit.Reason == sandbox.Exited && exit.Lost == nil { // the engine was killed because the session was closed
		exit.Status, exit.EngineErr = 0, nil
	}
	return exit
}

// order returns the socket on which the engine answers.
func (g *guest) order(order *wire.EngineOrder) (answer *wire.Conn, err error) {
	if answer, order.Socket, err = wire.Pair("the engine", wire.NonBlocking); err != nil {
		return nil, err
	}
	defer order.Socket.Close()
	if err := g.engine.conn.Tell(order); err != nil {
		answer.Close()
		return nil, err
	}
	return answer, nil
}

// ask returns once an order has been carried out.
func (g *guest) ask(ctx context.Context, order *wire.EngineOrder) error {
	answer, err := g.order(order)
	if err != nil {
		return err
	}
	defer answer.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errors.New("the session's guest does not answer"))
	defer cancel()
	defer context.AfterFunc(ctx, func() { answer.Close() })()
	switch report, err := (wire.EngineConn{ReadWriteCloser: answer.File}).Receive(); {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return sandbox.ErrSessionEnded
	case report.Failure != nil:
		report.Failure.Step = ""
		return report.Failure
	}
	return nil
}

// connect returns a Unix socket that the engine has joined to a port of the guest's loopback.
func (g *guest) connect(ctx context.Context, port uint16) (*os.File, error) {
	conn, theirs, err := wire.Pair("the guest", wire.NonBlocking)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := g.ask(ctx, &wire.EngineOrder{Connection: theirs, Port: port}); err != nil {
		conn.Close()
		return nil, err
	}
	return conn.File, nil
}
