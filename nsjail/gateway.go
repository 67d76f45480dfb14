package nsjail

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/pid1"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A Connection sums up the traffic with one allowed destination, or through
// one published port.
type Connection struct {
	Host string `json:"host"`
	Port int    `json:"port"`
	// Inbound says that Port is a published port inside.
	Inbound bool `json:"inbound,omitempty"`
	// Count is how many connections were made or tried.
	Count int `json:"count"`
	// SentBytes left the sandbox, and ReceivedBytes entered it.
	SentBytes     int64 `json:"sent_bytes"`
	ReceivedBytes int64 `json:"received_bytes"`
	// Error says why the last connection that failed did.
	Error string `json:"error,omitempty"`
}

// maxConnections bounds the list, which a wildcard would let grow without end.
const maxConnections = 256

// A gateway is the supervisor's end of the jailctl process that serves the room's sockets.
type gateway struct {
	*network
	helper  string
	process *exec.Cmd
	conn    *wire.Conn
	// serving is closed once it is confined and ready, and gone once it has
	// said its last. err then says why it never served.
	serving, gone chan struct{}
	err           error
	caughtUp      chan struct{}
	// echo, in a session, repeats a record for each command that is running.
	echo func(record func(*run))
}

// start lets the gateway load beside PID 1.
func (g *gateway) start(r *run) error {
	config := &wire.Gateway{Rules: g.rules, HostOverrides: g.pins, Packages: g.packages, Landlock: !r.waives(Landlock), Seccomp: !r.waives(Seccomp)}
	if r.identity.stranger {
		config.RemapID = r.identity.uid
	}
	for _, p := range g.published {
		listener, err := pid1.Listen(unix.SOCK_STREAM, netip.AddrPortFrom(netrule.Loopbacks()[0], p.Outside))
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
	g.conn = conn
	defer theirs.Close()
	g.process = &exec.Cmd{
		Path: g.helper, Args: append([]string{g.helper}, helperArgs("gateway")...), Env: os.Environ(),
		Stderr: new(firstWords), ExtraFiles: []*os.File{theirs}, WaitDelay: time.Second,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // Ctrl-C is for the program
	}
	if err := g.process.Start(); err != nil {
		g.conn.Close()
		return fmt.Errorf("start the gateway: %w", err)
	}
	theirs.Close()
	g.serving, g.gone = make(chan struct{}), make(chan struct{})
	g.caughtUp = make(chan struct{}, 1)
	go g.follow(r)
	r.atEnd(func() { g.stop(r) })
	return g.send(config)
}

// send ignores a gateway that has gone: follow will say why.
func (g *gateway) send(message any) error {
	if err := g.conn.Send(message); !wire.PeerGone(err) {
		return err
	}
	return nil
}

// handOver passes on the room's sockets. They queue what comes, so the program
// waits only for a mirror, which may find the caller's settings unusable.
func (g *gateway) handOver(r *run) error {
	sockets := r.ready.Network
	if sockets == nil {
		return errors.New("network access needs --isolation native")
	}
	defer sockets.Close()
	if err := g.send(sockets); err != nil || len(g.packages) == 0 {
		return err
	}
	select {
	case <-g.serving:
		return nil
	case <-g.gone:
		return g.err
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
}

// follow records what the gateway reports, as it happens.
func (g *gateway) follow(r *run) {
	defer close(g.gone)
	record := func(add func(*run)) {
		if add(r); g.echo != nil {
			g.echo(add)
		}
	}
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
		case event.Refusal != nil:
			record(func(r *run) {
				r.denials.add(Denial{Kind: event.Refusal.Kind, What: event.Refusal.What, Hint: event.Refusal.Hint})
			})
		case event.Traffic != nil:
			record(func(r *run) { r.addTraffic(event.Traffic) })
		case event.CaughtUp && len(g.caughtUp) == 0:
			g.caughtUp <- struct{}{}
		case event.Warning != "":
			r.report(event.Warning)
		}
	}
	backstop := time.AfterFunc(killGrace, g.kill)
	defer backstop.Stop()
	_ = g.process.Wait()
	cause := cmp.Or(g.process.Stderr.(*firstWords).String(), g.process.ProcessState.String())
	if !served {
		g.err = errors.New("start the gateway: " + cause)
	}
	if served || r.running.Load() {
		r.report("the gateway failed, which cut the network off: " + cause)
	}
}

func (g *gateway) kill() { _ = g.process.Process.Kill() }

// stop waits for the last figures.
func (g *gateway) stop(r *run) {
	g.conn.CloseWrite()
	backstop := time.AfterFunc(killGrace, g.kill)
	<-g.gone
	backstop.Stop()
	g.conn.Close()
	if g.process.ProcessState == nil {
		g.kill()
		_ = g.process.Wait() // or a parent that does not reap would be left its zombie
	}
	if g.err != nil && r.err == nil {
		r.err = g.err
		r.result.fail(g.err)
	}
}

// addTraffic adds to the result's connections, under the lock of the denials.
func (r *run) addTraffic(traffic *wire.Traffic) {
	r.denials.mutex.Lock()
	defer r.denials.mutex.Unlock()
	seen := &r.result.Connections
	key := Connection{Host: traffic.Host, Port: int(traffic.Port), Inbound: traffic.Inbound}
	same := func(c Connection) bool { return c.Host == key.Host && c.Port == key.Port && c.Inbound == key.Inbound }
	if len(*seen) >= maxConnections && !slices.ContainsFunc(*seen, same) {
		key = Connection{Host: "(others)"}
	}
	if !slices.ContainsFunc(*seen, same) {
		*seen = append(*seen, key)
	}
	c := &(*seen)[slices.IndexFunc(*seen, same)]
	c.Count += traffic.Count
	c.SentBytes += traffic.Sent
	c.ReceivedBytes += traffic.Received
	c.Error = cmp.Or(traffic.Error, c.Error)
}

// firstWords keeps the start of what a helper prints.
type firstWords struct{ kept []byte }

func (w *firstWords) Write(text []byte) (int, error) {
	w.kept = append(w.kept, text[:min(len(text), 1024-len(w.kept))]...)
	return len(text), nil
}

func (w *firstWords) String() string {
	line, _, _ := strings.Cut(string(w.kept), "\n")
	return strings.TrimPrefix(line, helperName+": ")
}
