// Package egress is the gateway: the only way out of a sandbox, and into it.
//
// The sandbox's network namespace has nothing but a loopback. Its PID 1 opens
// listening sockets there, and the gateway, a confined process on the host,
// serves them: a name server, a proxy, a listener for each allowed
// port, and a package mirror. Programs use it through nsjail.Policy.
//
// It is not an API, and may change in any release. Use package nsjail.
package egress

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/egress/internal/mirror"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// These bound the memory and connections that a hostile program can tie up.
const (
	maxConnections = 512
	maxHeaderBytes = 64 << 10
	// headerTime is for a proxy request's header, and for the rest of a TLS hello.
	headerTime = 30 * time.Second
	dialTime   = 30 * time.Second
	idleTime   = 15 * time.Minute
	// drainTime is for delivering what the program sent just before it ended.
	drainTime = time.Second
)

type gateway struct {
	supervisor *wire.Conn
	dialer     *dialer
	names      *names
	mirror     *mirror.Mirror // nil without packages
	transport  *http.Transport
	// secure makes the connections for requests whose TLS the gateway has ended, with authority.
	secure    func() *http.Transport
	authority *authority
	inward    *inboundDialer
	buffers   buffers
	traffic   trafficCounter
	idle      time.Duration

	// ending is cancelled once the program has ended.
	ending   context.Context
	slots    chan struct{} // one for each open connection
	requests chan struct{} // one for each request that is being looked into
	splices  chan struct{}
	open     sync.WaitGroup
	// closers each take the last connections from a listener.
	closers []func()
}

// Job is the gateway's side of jailctl. Package nsjail starts it; what they
// say to each other may change in any release. Given package flags, it only
// prints what they allow.
func Job(args []string) error {
	if len(args) > 0 {
		return listPackages(args)
	}
	supervisor := &wire.Conn{File: os.NewFile(wire.GatewayFD, "supervisor")}
	var config wire.Gateway
	if err := supervisor.Receive(&config); err != nil {
		return fmt.Errorf("receive the rules: %w", err)
	}
	dialer, err := newDialer(&config, callersProxy())
	if err != nil {
		return err
	}
	ending, end := context.WithCancel(context.Background())
	defer end()
	g := &gateway{
		supervisor: supervisor, dialer: dialer, names: newNames(config.Grants.Listed), idle: idleTime, ending: ending,
		slots: make(chan struct{}, maxConnections), requests: make(chan struct{}, maxConnections), splices: make(chan struct{}, maxSplices),
	}
	g.traffic.send, g.transport = g.send, g.newTransport()
	if err := g.prepare(&config); err != nil {
		return err
	}
	if err := confine(&config); err != nil {
		return fmt.Errorf("confine itself: %w", err)
	}
	g.send(&wire.GatewayEvent{Serving: true})
	if config.MayGrow { // a session's gateway may be idle for hours, and reading the settings left megabytes of garbage
		go debug.FreeOSMemory()
	}

	var sockets wire.NetworkReady
	if err := supervisor.Receive(&sockets); err == nil {
		if err := g.serve(&sockets, config.Published); err != nil {
			return err
		}
		for order := new(wire.GatewayOrder); supervisor.Receive(order) == nil; order = new(wire.GatewayOrder) {
			answer := &wire.GatewayEvent{CaughtUp: true}
			if err := g.widen(order.Widening); err != nil {
				answer.Problem = err.Error()
			}
			g.catchUp()
			g.send(answer)
		}
	} else if !errors.Is(err, io.EOF) {
		return fmt.Errorf("receive the sockets: %w", err)
	}
	end()
	g.shutDown()
	g.send(&wire.GatewayEvent{Done: true})
	return nil
}

// prepare reads the caller's certificates and settings, which the confined gateway cannot.
func (g *gateway) prepare(config *wire.Gateway) (err error) {
	if config.Grants.EndsTLS() || config.MayGrow {
		// First, since the program waits for it.
		if g.authority, err = newAuthority(); err != nil {
			return err
		}
		g.send(&wire.GatewayEvent{Authority: g.authority.pem})
	}
	if len(config.Grants.Secrets)+len(config.Grants.Requests) > 0 || config.MayGrow {
		authorities := callersAuthorities(config.SystemBundle)
		g.secure = sync.OnceValue(func() *http.Transport { return g.newSecureTransport(authorities) })
	}
	if len(config.Grants.Packages) > 0 || config.MayGrow {
		g.mirror, err = g.newMirror(config.Grants.Packages, config.MayGrow)
	}
	return err
}

func (g *gateway) grants() *wire.Grants { return g.dialer.grants.Load() }

// widen does nothing for nil. Connections that are open stay, unless the narrowing has changed against them.
func (g *gateway) widen(w *wire.Widening) error {
	if w == nil {
		return nil
	}
	if !slices.Equal(w.Grants.Packages, g.grants().Packages) {
		if err := g.allowPackages(w.Grants.Packages); err != nil {
			w.Close()
			return err
		}
	}
	g.names.list(w.Grants.Listed)
	g.dialer.grants.Store(&w.Grants)
	g.dialer.endUnpermitted()
	return g.serve(&w.Sockets, w.Published)
}

// callersProxy is the caller's own proxy settings, read as curl reads them.
func callersProxy() *httpproxy.Config {
	setting := func(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToUpper(name))) }
	return &httpproxy.Config{
		HTTPProxy:  cmp.Or(setting("http_proxy"), setting("all_proxy")),
		HTTPSProxy: cmp.Or(setting("https_proxy"), setting("all_proxy")),
		NoProxy:    setting("no_proxy"),
	}
}

func (g *gateway) serve(sockets *wire.NetworkReady, published []wire.Published) error {
	if sockets.DNS != nil {
		queries, err := net.FilePacketConn(sockets.DNS)
		if err != nil {
			return err
		}
		go g.serveNames(queries)
		g.accept(sockets.Proxy, g.serveProxy)
	}
	if sockets.Mirror != nil {
		g.accept(sockets.Mirror, func(client *net.TCPConn) { g.serveHTTP(client, bufio.NewReader(client), g.mirror, nil) })
	}
	for _, listener := range sockets.Listeners {
		g.accept(listener, g.serveDirect)
	}
	if sockets.Inward != nil {
		g.inward = &inboundDialer{pid1: &wire.Conn{File: sockets.Inward}}
	}
	for _, p := range published {
		g.accept(p.Listener, func(client *net.TCPConn) { g.servePublished(client, g.inward, p.Port) })
	}
	return nil
}

// accept serves each connection to a listener, and closes it afterwards.
func (g *gateway) accept(listener *os.File, serve func(*net.TCPConn)) {
	raw, _ := listener.SyscallConn()
	takeAll := func(listener uintptr) (done bool) {
		for {
			switch fd, _, err := unix.Accept4(int(listener), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK); {
			case err == nil:
				g.admit(os.NewFile(uintptr(fd), "accepted"), serve)
			case err == unix.EAGAIN || g.ending.Err() != nil:
				return false
			default: // out of descriptors or memory, for now
				time.Sleep(50 * time.Millisecond)
			}
		}
	}
	g.open.Go(func() { _ = raw.Read(takeAll) }) // so that shutDown waits for a connection that is being admitted
	g.closers = append(g.closers, func() {
		_ = raw.Control(func(fd uintptr) { takeAll(fd) })
		listener.Close()
	})
}

func (g *gateway) admit(socket *os.File, serve func(*net.TCPConn)) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return
	}
	select {
	case g.slots <- struct{}{}:
		g.open.Go(func() {
			serve(conn.(*net.TCPConn))
			conn.Close()
			<-g.slots
		})
	default:
		g.refuse(&refusal{what: fmt.Sprintf("more than %d connections at once", maxConnections)})
		reset(conn)
	}
}

// shutDown lets open connections deliver what they have buffered, and sends the last counts.
func (g *gateway) shutDown() {
	draining, drained := context.WithTimeout(context.Background(), drainTime)
	go func() {
		for _, closeListener := range g.closers {
			closeListener()
		}
		g.open.Wait()
		drained()
	}()
	<-draining.Done()
	g.catchUp()
}

// catchUp sends the supervisor all that is pending, once a command has ended.
func (g *gateway) catchUp() {
	if g.mirror != nil {
		g.mirror.ReportPassedOver()
	}
	g.awaitBursts()
	g.traffic.flush()
}

// send ignores an error, which means that the supervisor is gone and the gateway is about to exit.
func (g *gateway) send(event *wire.GatewayEvent) { _ = g.supervisor.Send(event) }

// A refusal is an error that the policy caused, and not the network.
type refusal struct{ what, hint string }

func notAllowed(target netrule.Target) *refusal { return &refusal{target.String(), target.Hint()} }

func (r *refusal) Error() string {
	if r.hint == "" {
		return "refused " + r.what
	}
	return "refused " + r.what + "; allow it with " + r.hint
}

func (g *gateway) refuse(r *refusal) {
	g.send(&wire.GatewayEvent{Denial: &wire.Denial{Kind: "network", What: r.what, Hint: r.hint}})
}

// reset closes a connection so that its other end sees an error, not an empty answer.
func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	conn.Close()
}
