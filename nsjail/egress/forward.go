package egress

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jail/jail/nsjail/internal/netrule"
)

// targetKey is where the context of a forwarded request holds its target.
type targetKey struct{}

// newTransport makes the connections that forwarded requests share.
func (g *gateway) newTransport() *http.Transport {
	targetOf := func(ctx context.Context) netrule.Target { return ctx.Value(targetKey{}).(netrule.Target) }
	return &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) { return g.dialer.proxyFor("http", targetOf(r.Context())), nil },
		DialContext: func(ctx context.Context, _, address string) (conn net.Conn, err error) {
			target := targetOf(ctx)
			if g.dialer.proxyFor("http", target) != nil {
				if err = g.dialer.checkForProxy(ctx, target); err == nil {
					conn, err = g.dialer.dialTrusted(ctx, address, target.Host)
				}
			} else {
				conn, err = g.dialer.dial(ctx, target, nil)
			}
			return g.meter(target, conn, err)
		},
		DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes, ExpectContinueTimeout: time.Second,
		MaxIdleConns: 32, IdleConnTimeout: time.Minute,
	}
}

// newProxy passes a request on to a target, with the escaped path given, and otherwise as the client wrote it.
func (g *gateway) newProxy(transport *http.Transport, scheme string, target netrule.Target, path string, edit func(out *http.Request)) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			out := r.Out
			out.Host = netrule.WithoutDefaultPort(scheme, target.String())
			out.URL = &url.URL{Scheme: scheme, Host: target.String(), Opaque: path, RawQuery: r.In.URL.RawQuery, ForceQuery: r.In.URL.ForceQuery}
			// Opaque keeps net/http from escaping the path its own way. One that begins with // is sent as a whole URL, which is what a proxy takes.
			if scheme == "http" && g.dialer.asksProxy(target) {
				out.URL.Opaque = "//" + out.Host + path
			} else if strings.HasPrefix(path, "//") {
				out.URL.Opaque, out.URL.Path, out.URL.RawPath = "", r.In.URL.Path, path
			}
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} { // ReverseProxy drops these
				if values := r.In.Header[name]; values != nil {
					out.Header[name] = slices.Clone(values)
				}
			}
			edit(out)
		},
		Transport: transport, FlushInterval: -1, BufferPool: &g.buffers, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { fail(w, err) },
	}
}

// asksProxy reports whether a plain HTTP request to a target is put to an HTTP proxy of the caller's.
func (d *dialer) asksProxy(target netrule.Target) bool {
	upstream := d.proxyFor("http", target)
	return upstream != nil && !strings.HasPrefix(upstream.Scheme, "socks")
}

// forward passes on a plain HTTP request that is allowed.
func (g *gateway) forward(w http.ResponseWriter, r *http.Request, target netrule.Target, path string) {
	const minSplicedBody = 8 << 20 // the least that repays splicing, after which the connection cannot be reused
	body := &download{gateway: g, client: w}
	proxy := g.newProxy(g.transport, "http", target, path, func(out *http.Request) {
		// One connection to a proxy would serve many targets, and be counted to the first.
		out.Close = g.dialer.proxyFor("http", target) != nil && out.Header.Get("Upgrade") == ""
	})
	proxy.ModifyResponse = func(r *http.Response) error {
		if r.StatusCode == http.StatusProxyAuthRequired {
			return errors.New("the caller's proxy wants other credentials")
		}
		if body.server != nil && r.StatusCode == http.StatusOK && r.Body != http.NoBody && r.ContentLength >= minSplicedBody {
			body.ReadCloser, body.remaining, r.Body = r.Body, r.ContentLength, body
		}
		return nil
	}
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { body.server, _ = got.Conn.(*metered) }}
	ctx := context.WithValue(r.Context(), targetKey{}, target)
	proxy.ServeHTTP(w, r.WithContext(httptrace.WithClientTrace(ctx, trace)))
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

// A download is the body of a large plain HTTP response. Past its first read
// it bypasses net/http, so that the kernel can move it without a copy.
type download struct {
	io.ReadCloser
	gateway   *gateway
	client    http.ResponseWriter
	server    *metered
	remaining int64
	begun     bool
}

// Read needs a buffer larger than the transport's, which the first call then
// empties. What it returns must have been flushed to the client before the next.
func (d *download) Read(buffer []byte) (n int, err error) {
	defer func() { d.remaining -= int64(n) }()
	if !d.begun {
		d.begun = true
		return d.ReadCloser.Read(buffer)
	}
	if err := d.burst(); err != nil {
		return 0, err
	} else if d.remaining == 0 {
		return 0, io.EOF
	}
	n, err = d.server.Read(buffer[:min(int64(len(buffer)), d.remaining)])
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (d *download) burst() error {
	deadline := time.Now().Add(d.gateway.idle)
	_ = http.NewResponseController(d.client).SetWriteDeadline(deadline)
	err := d.gateway.splice(d.client, d.server.Conn, d.remaining, func(n int64) {
		d.remaining -= n
		d.server.traffic.moved(d.server.flow, 0, n)
	})
	if !time.Now().Before(deadline) { // a splice that could not write has lost what it held
		return os.ErrDeadlineExceeded
	}
	return err
}

func (d *download) Close() error {
	d.server.Close()
	return d.ReadCloser.Close()
}
