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
	access
	// config has no grants.
	config   wire.Gateway
	programs helper.Programs
	strict   bool
	trust    trust
	// unused are the sockets of a session whose gateway has not been needed yet.
	unused *wire.NetworkReady

	recorder *sandbox.Recorder
	process  *exec.Cmd
	conn     *wire.Conn
	// serving is closed once it is confined and ready, certified once it has sent its
	// authority, and gone once it has said its last. err then says why it never served.
	serving, certified, gone chan struct{}
	authority                []byte
	err                      error
	// inUse says that a program may be relying on it.
	inUse atomic.Bool
	// ordering is held from an order until its answer, which is the gateway's problem, if any.
	ordering sync.Mutex
	answers  chan string
}

// AllowedPackages are the lines of the mirror's list.
func (g *Gateway) AllowedPackages() []string { return g.Packages }

// Open lets the gateway load beside PID 1.
func (g *Gateway) Open(_ *sandbox.Handles, recorder *sandbox.Recorder) (err error) {
	if g.recorder = recorder; !g.isNeeded() {
		return nil
	}
	config := g.config
	config.Grants = g.Grants
	config.Published, err = publish(g.published)
	defer wire.ClosePublished(config.Published)
	if err != nil {
		return err
	}
	return g.start(config)
}

func publish(ports []netrule.Publication) (published []wire.Published, err error) {
	for _, p := range ports {
		listener, err := steps.Listen(netip.AddrPortFrom(netrule.Loopbacks()[0], p.Outside))
		if err != nil {
			return published, fmt.Errorf("--publish: listen on the host's 127.0.0.1:%d: %w; choose another port with HOSTPORT:%d", p.Outside, err, p.Inside)
		}
		published = append(published, wire.Published{Listener: listener, Port: p.Inside})
	}
	return published, nil
}

func (g *Gateway) start(config wire.Gateway) error {
	jailctl, err := g.programs.Find("network access")
	if err != nil {
		return err
	}
	conn, theirs, err := wire.Pair("the gateway", wire.NonBlocking)
	if err != nil {
		return err
	}
	g.process = &exec.Cmd{
		Path: jailctl, Args: append([]string{jailctl}, helper.Args("gateway")...), Env: g.programs.Environment(),
		Stderr: new(firstWords), ExtraFiles: []*os.File{theirs}, WaitDelay: time.Second,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // Ctrl-C is for the program
	}
	err = g.process.Start()
	theirs.Close()
	if err != nil {
		conn.Close()
		return fmt.Errorf("start the gateway: %w", err)
	}
	g.conn, g.answers = conn, make(chan string, 1)
	g.serving, g.certified, g.gone = make(chan struct{}), make(chan struct{}), make(chan struct{})
	go g.follow()
	return g.conn.Tell(&config)
}

// Attach passes on the sandbox's sockets. They queue what comes, so the program waits only
// for an authority to trust, and for a mirror, which may find the caller's settings unusable.
func (g *Gateway) Attach(ctx context.Context, in sandbox.Interior) error {
	sockets := in.Listeners()
	if g.trust.stage = in.Scratch(); g.conn == nil {
		g.unused = sockets
		return nil
	}
	defer sockets.Close()
	defer g.inUse.Store(true)
	err := g.conn.Tell(sockets)
	if err == nil && g.EndsTLS() {
		err = g.installAuthority(ctx)
	}
	if err == nil && len(g.Packages) > 0 {
		err = g.await(ctx, g.serving)
	}
	return err
}

func (g *Gateway) installAuthority(ctx context.Context) error {
	if err := g.await(ctx, g.certified); err != nil {
		return err
	}
	return g.trust.install(g.authority)
}

var errGone = errors.New("the gateway has ended")

func (g *Gateway) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-g.gone:
		return cmp.Or(g.err, errGone)
	case <-ctx.Done():
		return context.Cause(ctx)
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
		case event.Authority != nil && g.authority == nil:
			g.authority = event.Authority
			close(g.certified)
		case event.CaughtUp && len(g.answers) == 0:
			g.answers <- event.Problem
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
	g.ordering.Lock()
	defer g.ordering.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), sandbox.KillGrace/2)
	defer cancel()
	return g.conn == nil || g.order(ctx, nil) == nil
}

// order needs the ordering lock.
func (g *Gateway) order(ctx context.Context, widening *wire.Widening) error {
	if len(g.answers) > 0 {
		<-g.answers // a late answer to an earlier order
	}
	if err := g.conn.Tell(&wire.GatewayOrder{Widening: widening}); err != nil {
		return err
	}
	select {
	case problem := <-g.answers:
		if problem != "" {
			return errors.New(problem)
		}
		return nil
	case <-g.gone:
		return errGone
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (g *Gateway) CommandEnded(_ *sandbox.Exit, command *sandbox.Recorder) {
	if !g.CatchUp() {
		command.Warn("the session's gateway does not answer, so its network may be cut off and denials unlisted")
	}
}

// Finish waits for the last figures.
func (g *Gateway) Finish(exit *sandbox.Exit) {
	if g.unused != nil {
		g.unused.Close()
	}
	if g.stop(); g.err != nil && exit != nil && exit.Cancelled == nil {
		g.recorder.Fail(g.err)
	}
}

func (g *Gateway) stop() {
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
}

// firstWords keeps the start of what a helper prints.
type firstWords struct{ kept []byte }

func (w *firstWords) Write(text []byte) (int, error) {
	w.kept = append(w.kept, text[:min(len(text), 1024-len(w.kept))]...)
	return len(text), nil
}
