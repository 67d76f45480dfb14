package egress

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/jail/jail/nsjail/internal/netrule"
)

const (
	// Bulk data moves by splice, in bursts. Each holds a large pipe, and the
	// kernel rations those by user, so few may run at once.
	maxSplices = 8
	burstTime  = 100 * time.Millisecond
)

// serveDirect serves a client that connected straight to a name's synthetic address or an allowed address.
func (g *gateway) serveDirect(client *net.TCPConn) {
	target := g.originalDestination(client.LocalAddr().(*net.TCPAddr).AddrPort())
	route, err := g.route(target)
	if err != nil {
		reset(client)
		return
	}
	route.serve(client, bufio.NewReader(client))
}

// A route is how a client's connection gets to its target: by a tunnel to server or, if that is nil, request by request.
type route struct {
	gateway *gateway
	target  netrule.Target
	server  net.Conn
}

// route dials a target that gets a tunnel, and records how that went.
func (g *gateway) route(target netrule.Target) (r route, err error) {
	if r = (route{gateway: g, target: target}); g.inspects(target) {
		return r, nil
	}
	scheme := "https"
	if target.Port == 80 {
		scheme = "http"
	}
	r.server, err = g.dialer.dial(context.Background(), target, g.dialer.proxyFor(scheme, target))
	g.record(target, err)
	return r, err
}

func (r route) serve(client *net.TCPConn, unread *bufio.Reader) {
	if r.server == nil {
		r.gateway.inspect(client, unread, r.target)
	} else {
		r.gateway.tunnel(client, unread, r.server, r.target)
	}
}

func (r route) abandon() {
	if r.server != nil {
		r.server.Close()
	}
}

func (g *gateway) record(target netrule.Target, err error) {
	if refused, ok := errors.AsType[*refusal](err); ok {
		g.refuse(refused)
	} else {
		g.traffic.opened(flowKey{Target: target}, err)
	}
}

// tunnel joins a client, whose bytes so far are in unread, to the server that it asked for.
func (g *gateway) tunnel(client *net.TCPConn, unread *bufio.Reader, server net.Conn, target netrule.Target) {
	g.relay(client, server, flowKey{Target: target}, func() ([]byte, error) {
		opening, name, err := readOpening(unread, func() { _ = client.SetReadDeadline(time.Now().Add(headerTime)) })
		if refused := g.dialer.checkServerName(target, name, err); refused != nil {
			g.refuse(refused)
			return nil, refused
		}
		return opening, err
	})
}

// relay copies both ways until both have ended. opening, if not nil, yields the
// first bytes from inside; the other side may speak meanwhile.
func (g *gateway) relay(inside, outside net.Conn, flow flowKey, opening func() ([]byte, error)) {
	defer g.traffic.flush()
	abort := func() {
		reset(inside)
		reset(outside)
	}
	// The watchdog closes both ends once neither has moved a byte for the idle time.
	watchdog := time.AfterFunc(g.idle, abort)
	defer watchdog.Stop()

	received := make(chan struct{})
	go func() {
		defer close(received)
		err := g.pump(inside, outside, watchdog, func(n int64) { g.traffic.moved(flow, 0, n) })
		// If it is the program that hung up, what it sent last must still go out.
		if err != nil && !errors.Is(err, syscall.EPIPE) {
			reset(inside)
		}
	}()
	sent := func(n int64) { g.traffic.moved(flow, n, 0) }
	var err error
	if opening != nil {
		var first []byte
		first, err = opening()
		if err == nil {
			sent(int64(len(first)))
			_, err = outside.Write(first)
		}
	}
	if err == nil {
		err = g.pump(outside, inside, watchdog, sent)
	}
	if _, refused := errors.AsType[*refusal](err); refused {
		abort()
	} else if err == nil {
		select {
		case <-received:
		case <-g.ending.Done():
		}
	}
	if errors.Is(err, syscall.EPIPE) {
		<-received // the other side stopped listening, but may have said why
	}
	outside.Close()
	inside.Close()
	<-received
}

// pump copies one direction, and passes on its end.
func (g *gateway) pump(to, from net.Conn, watchdog *time.Timer, count func(int64)) error {
	buffer := make([]byte, 32<<10)
	for {
		_ = from.SetReadDeadline(time.Time{})
		n, err := from.Read(buffer)
		if n > 0 {
			watchdog.Reset(g.idle)
			count(int64(n))
			if _, err := to.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if _, plain := to.(*net.TCPConn); plain && err == nil && n == len(buffer) {
			err = g.splice(to, from, math.MaxInt64, count)
		}
		if errors.Is(err, io.EOF) {
			if half, ok := to.(interface{ CloseWrite() error }); ok {
				_ = half.CloseWrite()
			}
			return nil
		} else if err != nil {
			return err
		}
	}
}

// splice lets the kernel move up to limit bytes, for one burst. It does nothing
// if the source is not plain TCP, or if maxSplices others are running.
func (g *gateway) splice(to io.Writer, from net.Conn, limit int64, count func(int64)) error {
	if _, plain := from.(*net.TCPConn); !plain {
		return nil
	}
	select {
	case g.splices <- struct{}{}:
		defer func() { <-g.splices }()
	default:
		return nil
	}
	_ = from.SetReadDeadline(time.Now().Add(burstTime))
	n, err := io.Copy(to, io.LimitReader(from, limit))
	count(n)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

// awaitBursts waits for those that are running, since each is counted at its
// end. It gives up on one whose reader has stalled.
func (g *gateway) awaitBursts() {
	deadline := time.After(2 * burstTime)
	for range maxSplices {
		select {
		case g.splices <- struct{}{}:
			defer func() { <-g.splices }()
		case <-deadline:
			return
		}
	}
}
