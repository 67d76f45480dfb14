package egress

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/jail/jail/nsjail/internal/netrule"
)

// proxy returns what serves the proxy's port, in SOCKS5 or HTTP.
func (g *gateway) proxy() func(*net.TCPConn) {
	forwarder := g.forwarder()
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		target, err := netrule.ParseTarget(r.URL.Host)
		target.Port = cmp.Or(target.Port, portOf(r.URL.Scheme))
		if addr, notAddr := netip.ParseAddr(target.Host); notAddr == nil {
			target = g.originalDestination(netip.AddrPortFrom(addr, target.Port))
		}
		switch {
		case err != nil || target.Port == 0:
			http.Error(w, "jail: this is a proxy; ask it for an http:// URL, or CONNECT to HOST:PORT", http.StatusBadRequest)
		case r.Method == http.MethodConnect:
			g.serveConnect(w, target)
		case !g.rules.Allow(target):
			g.refuse(notAllowed(target))
			fail(w, notAllowed(target))
		case r.URL.Scheme != "http":
			http.Error(w, "jail: use CONNECT for https", http.StatusNotImplemented)
		case strings.EqualFold(r.Method, http.MethodTrace): // its answer could quote the credentials of the caller's proxy
			http.Error(w, "jail: TRACE is not forwarded", http.StatusMethodNotAllowed)
		default:
			body := &download{gateway: g, client: w}
			ctx := context.WithValue(r.Context(), exchangeKey{}, exchange{target, body})
			forwarder.ServeHTTP(w, r.WithContext(httptrace.WithClientTrace(ctx, body.trace())))
		}
	})
	return func(client *net.TCPConn) {
		_ = client.SetDeadline(time.Now().Add(headerTime))
		unread := bufio.NewReader(client)
		if first, err := unread.Peek(1); err == nil && first[0] == socksVersion {
			g.serveSOCKS(client, unread)
		} else if err == nil {
			_ = client.SetDeadline(time.Time{})
			g.serveHTTP(client, unread, handler)
		}
	}
}

func portOf(scheme string) uint16 { return map[string]uint16{"http": 80, "https": 443}[scheme] }

// fail tells the client why, in words that whoever reads its output can act on.
func fail(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if _, refused := errors.AsType[*refusal](err); refused {
		status = http.StatusForbidden
	}
	http.Error(w, "jail: "+err.Error(), status)
}

func (g *gateway) serveConnect(w http.ResponseWriter, target netrule.Target) {
	server, err := g.connect(target)
	if err != nil {
		w.Header().Set("Connection", "close")
		fail(w, err)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		server.Close()
		return
	}
	defer conn.Close()
	client := conn.(*httpConn).TCPConn
	_ = client.SetDeadline(time.Time{})
	_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n")
	g.tunnel(client, buffered.Reader, server, target)
}

// An exchange is what a forwarded request carries in its context.
type exchange struct {
	target netrule.Target
	body   *download
}

type exchangeKey struct{}

// forwarder passes on plain HTTP requests whose targets are allowed.
func (g *gateway) forwarder() http.Handler {
	targetOf := func(ctx context.Context) netrule.Target { return ctx.Value(exchangeKey{}).(exchange).target }
	transport := &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) { return g.dialer.proxyFor("http", targetOf(r.Context())), nil },
		DialContext: func(ctx context.Context, _, address string) (conn net.Conn, err error) {
			target := targetOf(ctx)
			if g.dialer.proxyFor("http", target) != nil {
				conn, err = g.dialer.dialTrusted(ctx, address)
			} else {
				conn, err = g.dialer.dial(ctx, target, nil)
			}
			return g.meter(target, conn, err)
		},
		DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes, ExpectContinueTimeout: time.Second,
		MaxIdleConns: 32, IdleConnTimeout: time.Minute,
	}
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			target := targetOf(r.In.Context())
			r.Out.URL.Host, r.Out.URL.RawQuery = target.String(), r.In.URL.RawQuery
			r.Out.Host = strings.TrimSuffix(target.String(), ":80")
			// One connection to a proxy would serve many targets, and be counted to the first.
			r.Out.Close = g.dialer.proxyFor("http", target) != nil && r.Out.Header.Get("Upgrade") == ""
		},
		ModifyResponse: func(r *http.Response) error {
			if r.StatusCode == http.StatusProxyAuthRequired {
				return errors.New("the caller's proxy wants other credentials")
			}
			r.Request.Context().Value(exchangeKey{}).(exchange).body.takeOver(r)
			return nil
		},
		Transport: transport, FlushInterval: -1, BufferPool: new(buffers), ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { fail(w, err) },
	}
}

// buffers are larger than ReverseProxy's own, for bulk transfers.
type buffers struct{ pool sync.Pool }

func (b *buffers) Put(buffer []byte) { b.pool.Put(&buffer) }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 256<<10)
}
