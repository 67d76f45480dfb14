package egress

import (
	"bufio"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

// serveHTTP serves one connection, whose bytes so far are in unread, until it closes. It ends TLS if secure is set.
func (g *gateway) serveHTTP(client *net.TCPConn, unread *bufio.Reader, handler http.Handler, secure *tls.Config) {
	defer g.traffic.flush()
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTime, IdleTimeout: g.idle,
		ErrorLog: log.New(io.Discard, "", 0), DisableGeneralOptionsHandler: true, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 100},
	}
	var listener net.Listener = &httpConn{TCPConn: client, unread: unread, idle: g.idle, closed: make(chan struct{})}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	_ = server.Serve(listener)
}

// An httpConn is a client's connection, and the listener from which net/http accepts it.
type httpConn struct {
	*net.TCPConn
	unread  *bufio.Reader
	idle    time.Duration
	closing sync.Once
	closed  chan struct{}
	taken   bool
}

// Read never refills unread, so it is empty when a tunnel takes over.
func (c *httpConn) Read(data []byte) (int, error) {
	if c.unread.Buffered() > 0 {
		return c.unread.Read(data)
	}
	return c.TCPConn.Read(data)
}

// Write gives up on a client that has stopped reading.
func (c *httpConn) Write(data []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.idle))
	return c.TCPConn.Write(data)
}

func (c *httpConn) Close() error {
	defer c.closing.Do(func() { close(c.closed) })
	return c.TCPConn.Close()
}

// Accept yields the connection once, and then waits for it to close, since Serve closes its listener on returning.
func (c *httpConn) Accept() (net.Conn, error) {
	if c.taken {
		<-c.closed
		return nil, net.ErrClosed
	}
	c.taken = true
	return c, nil
}

func (c *httpConn) Addr() net.Addr { return c.LocalAddr() }
