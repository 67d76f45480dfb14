package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A Gateway is the attachment that starts and follows the gateway process.
type Gateway struct {
	config    wire.Gateway
	published []netrule.Publication
	jailctl   string

	recorder *sandbox.Recorder
	process  *exec.Cmd
	conn     *wire.Conn
	// serving is closed once it is confined and ready, and gone once it has
	// said its last. err then says why it never served.
	serving, gone chan struct{}
	err           error
	// inUse says that a program may be relying on it.
	inUse      atomic.Bool
	catchingUp sync.Mutex
	caughtUp   chan struct{}
}

// Packages are those that the mirror serves, each KIND:NAME[@VERSION].
func (g *Gateway) Packages() []string { return g.config.Packages }

// Open lets the gateway load beside PID 1.
func (g *Gateway) Open(_ *sandbox.Handles, recorder *sandbox.Recorder) error {
	config := g.config
	for _, p := range g.published {
		listener, err := steps.Listen(netip.AddrPortFrom(netrule.Loopbacks()[0], p.Outside))
		if err != nil {
			return fmt.Errorf("--publish: listen on the host's 127.0.0.1:%d: %w; choose another port with HOSTPORT:%d", p.Outside, err, p.Inside)
		}
		defer listener.Close()
		config.Published = append(config.Published, wire.Published{Listener: listener, Port: p.Inside})
	}
	conn, theirs, err := wire.Pair("the gateway", wire.NonBlocking)
	if err != nil {
		return err
	}
	g.process = &exec.Cmd{
		Path: g.jailctl, Args: append([]string{g.jailctl}, helper.Args("gateway")...), Env: os.Environ(),
		Stderr: new(firstWords), ExtraFiles: []*os.File{theirs}, WaitDelay: time.Second,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // Ctrl-C is for the program
	}
	err = g.process.Start()
	theirs.Close()
	if err != nil {
		conn.Close()
		return fmt.Errorf("start the gateway: %w", err)
	}
	g.recorder, g.conn = recorder, conn
	g.serving, g.gone, g.caughtUp = make(chan struct{}), make(chan struct{}), make(chan struct{}, 1)
	go g.follow()
	return g.conn.Tell(&config)
}

// Attach passes on the sandbox's sockets. They queue what comes, so the program
// waits only for a mirror, which may find the caller's settings unusable.
func (g *Gateway) Attach(ctx context.Context, in sandbox.Interior) error {
	sockets := in.Listeners()
	defer sockets.Close()
	defer g.inUse.Store(true)
	if err := g.conn.Tell(sockets); err != nil || len(g.config.Packages) == 0 {
		return err
	}
	select {
	case <-g.serving:
		return nil
	case <-g.gone:
		return g.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// follow records what the gateway reports, as it happens.
func (g *Gateway) follow() {
	defer close(g.gone)
	served := false
	for {
		var event wire.GatewayEvent
		if g.conn.Receive(&event) != nil {
			break
		}
		switch {
		case event.Done:
			return
		case event.Serving && !served:
			served = true
			close(g.serving)
		case event.Denial != nil:
			g.recorder.Deny(*event.Denial)
		case event.Traffic != nil:
			g.recorder.Connect(*event.Traffic)
		case event.CaughtUp && len(g.caughtUp) == 0:
			g.caughtUp <- struct{}{}
		case event.Warning != "":
			g.recorder.Warn(event.Warning)
		}
	}
	backstop := time.AfterFunc(sandbox.KillGrace, g.kill)
	defer backstop.Stop()
	_ = g.process.Wait()
	complaint, _, _ := strings.Cut(string(g.process.Stderr.(*firstWords).kept), "\n")
	cause := cmp.Or(strings.TrimPrefix(complaint, helper.Name+": "), g.process.ProcessState.String())
	if !served {
		g.err = errors.New("start the gateway: " + cause)
	}
	if served || g.inUse.Load() {
		g.recorder.Warn("the gateway failed, which cut the network off: " + cause)
	}
}

func (g *Gateway) kill() { _ = g.process.Process.Kill() }

// CatchUp waits until the gateway has told all that it has seen, and reports whether it did.
func (g *Gateway) CatchUp() bool {
	g.catchingUp.Lock()
	defer g.catchingUp.Unlock()
	if len(g.caughtUp) > 0 {
		<-g.caughtUp // a late answer to an earlier question
	}
	_ = g.conn.Tell(new(wire.CatchUp))
	select {
	case <-g.caughtUp:
		return true
	case <-g.gone:
	case <-time.After(sandbox.KillGrace / 2):
	}
	return false
}

func (g *Gateway) CommandEnded(_ *sandbox.Exit, command *sandbox.Recorder) {
	if !g.CatchUp() {
		command.Warn("the session's gateway does not answer, so its network may be cut off and denials unlisted")
	}
}

// Finish waits for the last figures.
func (g *Gateway) Finish(exit *sandbox.Exit) {
	if g.conn == nil {
		return
	}
	g.inUse.Store(false)
	g.conn.CloseWrite()
	backstop := time.AfterFunc(sandbox.KillGrace, g.kill)
	<-g.gone
	backstop.Stop()
	g.conn.Close()
	if g.process.ProcessState == nil {
		g.kill()
		_ = g.process.Wait() // or a parent that does not reap would be left its zombie
	}
	if g.err != nil && exit != nil && exit.Cancelled == nil {
		g.recorder.Fail(g.err)
	}
}

// firstWords keeps the start of what a helper prints.
type firstWords struct{ kept []byte }

func (w *firstWords) Write(text []byte) (int, error) {
	w.kept = append(w.kept, text[:min(len(text), 1024-len(w.kept))]...)
	return len(text), nil
}
