package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jail/jail/nsjail/egress/internal/swap"
	"github.com/jail/jail/nsjail/internal/netrule"
)

// maxQuoted bounds the request that a denial quotes.
const maxQuoted = 500

// inspects reports whether a target's connections end at the gateway, which then judges each request.
func (g *gateway) inspects(target netrule.Target) bool {
	if !g.grants().Rules.Allow(target) {
		return g.mirrorServes("https", target) || g.mirrorServes("http", target)
	}
	return g.grants().Requests.Restrict(target) || g.secretsFor(target) != nil
}

func (g *gateway) secretsFor(target netrule.Target) (keys []swap.Key) {
	for _, secret := range g.grants().Secrets {
		if secret.Host.Allows(target) {
			keys = append(keys, swap.Key{Value: secret.Value, StandIn: secret.StandIn})
		}
	}
	return keys
}

// inspect serves a connection to a target as that server, with TLS if the client begins with it.
func (g *gateway) inspect(client *net.TCPConn, unread *bufio.Reader, target netrule.Target) {
	const handshakeRecord = 22
	_ = client.SetReadDeadline(time.Now().Add(headerTime))
	first, err := unread.Peek(1)
	if err != nil {
		return
	}
	_ = client.SetReadDeadline(time.Time{})
	scheme, secure := "http", (*tls.Config)(nil)
	if first[0] == handshakeRecord {
		scheme, secure = "https", &tls.Config{NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true}
		secure.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if name, _ := netrule.Host(hello.ServerName); hello.ServerName != "" && name != target.Host {
				refused := misdirected(name, "TLS server name", target)
				g.refuse(refused)
				return nil, refused
			}
			return g.authority.certify(target.Host)
		}
	}
	g.serveHTTP(client, unread, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// One server may hold many sites, and would give the request, with its key, to the one that this names.
		if named, _ := netrule.ParseTarget(cmp.Or(r.Host, target.String())); named.Host != target.Host || named.Port != 0 && named.Port != target.Port {
			refused := misdirected(named.Host, "Host header", target)
			g.refuse(refused)
			http.Error(w, "jail: "+refused.Error(), http.StatusMisdirectedRequest)
			return
		}
		// HTTP/2 can have many on each connection, and even one that waited would hold memory.
		select {
		case g.requests <- struct{}{}:
			defer func() { <-g.requests }()
			_ = http.NewResponseController(w).EnableFullDuplex() // as through a tunnel
			g.pass(w, r, scheme, target)
		default:
			refused := &refusal{what: fmt.Sprintf("more than %d requests at once", maxConnections)}
			g.refuse(refused)
			http.Error(w, "jail: "+refused.Error(), http.StatusServiceUnavailable)
		}
	}), secure)
}

func misdirected(name, where string, target netrule.Target) *refusal {
	return &refusal{what: fmt.Sprintf("%s (as the %s on a connection to %v)", cmp.Or(name, "a malformed name"), where, target)}
}

// pass judges a request to a target, and sends it on or has the mirror answer it.
func (g *gateway) pass(w http.ResponseWriter, r *http.Request, scheme string, target netrule.Target) {
	if !g.grants().Rules.Allow(target) && g.mirrorServes(scheme, target) {
		r.URL.Scheme, r.URL.Host = scheme, target.String()
		g.mirror.ServeHTTP(w, r)
		return
	}
	path, refused := g.judge(r, scheme, target)
	if refused != nil {
		g.refuse(refused)
		if isNeverPassed(r.Method) {
			http.Error(w, "jail: "+refused.Error(), http.StatusMethodNotAllowed)
		} else {
			fail(w, refused)
		}
		return
	} else if scheme == "http" {
		g.forward(w, r, target, path)
		return
	}
	keys := swap.Keys(g.secretsFor(target))
	proxy := g.newProxy(g.secure(), scheme, target, path, func(*http.Request) {})
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.ContentLength == 0 { // a gRPC error is headers that end the stream, which a flush would leave open
			proxy.FlushInterval = 0
		}
		return nil
	}
	keys.Serve(w, r, proxy)
}

// isNeverPassed is true of the methods whose answer quotes the request, with any key or proxy's password in it, and of tunnels.
func isNeverPassed(method string) bool {
	method = strings.ToUpper(strings.TrimSpace(method))
	return method == http.MethodTrace || method == "TRACK" || method == http.MethodConnect
}

// judge returns the escaped path to send. Where there are rules on requests, that is the one that they were applied to.
func (g *gateway) judge(r *http.Request, scheme string, target netrule.Target) (path string, refused *refusal) {
	if !g.dialer.mayTry(target) {
		return "", notAllowed(target)
	}
	request, rules := netrule.Request{Target: target, Scheme: scheme, Method: r.Method, Path: pathAsSent(r)}, g.grants().Requests
	refuse := func(why, hint string) (string, *refusal) {
		what := request.String()
		if len(what) > maxQuoted {
			what, hint = what[:maxQuoted]+"…", ""
		}
		return "", &refusal{what + why, hint}
	}
	// Many frameworks take the method or the path from one of these headers, and CGI reads _ as -.
	methods, restricted := []string{r.Method}, rules.Restrict(target)
	for name, values := range r.Header {
		switch strings.ReplaceAll(strings.ToLower(name), "_", "-") {
		case "x-http-method-override", "x-http-method", "x-method-override":
			methods = append(methods, values...)
		case "x-original-url", "x-rewrite-url":
			if restricted {
				delete(r.Header, name)
			}
		}
	}
	if restricted {
		normal, err := netrule.NormalPath(request.Path)
		if err != nil {
			return refuse(" ("+err.Error()+")", "")
		}
		request.Path = normal
	}
	for _, request.Method = range methods {
		if isNeverPassed(request.Method) {
			return refuse(" (that method is never passed on)", "")
		} else if restricted && !rules.Allow(request) {
			return refuse("", request.Hint())
		}
	}
	// After any other upgrade, such as to h2c, requests would go unjudged and replies unsearched.
	if g.inspects(target) && (len(r.Header["Upgrade"]) != 1 || !strings.EqualFold(r.Header.Get("Upgrade"), "websocket")) {
		r.Header.Del("Upgrade")
	}
	return request.Path, nil
}

// pathAsSent is a request's path before net/url escaped it anew. RawPath is set whenever that would differ.
func pathAsSent(r *http.Request) string { return cmp.Or(r.URL.RawPath, r.URL.EscapedPath(), "/") }

// newSecureTransport verifies each server against the authorities in a PEM text.
func (g *gateway) newSecureTransport(authorities []byte) *http.Transport {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authorities)
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			target, _ := netrule.ParseTarget(address)
			conn, err := g.dialer.dial(ctx, target, g.dialer.proxyFor("https", target))
			return g.meter(target, conn, err)
		},
		TLSClientConfig: &tls.Config{RootCAs: roots}, TLSHandshakeTimeout: dialTime, ForceAttemptHTTP2: true,
		DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes, ExpectContinueTimeout: time.Second,
		MaxIdleConns: 64, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
	}
}

// callersAuthorities reads the system's bundle, and what SSL_CERT_FILE and SSL_CERT_DIR name. x509.SystemCertPool
// would parse them too, which takes longer than a sandbox's whole start, and must come before confine.
func callersAuthorities(systemBundle string) (text []byte) {
	names := []string{systemBundle, os.Getenv("SSL_CERT_FILE")}
	for _, dir := range filepath.SplitList(os.Getenv("SSL_CERT_DIR")) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			names = append(names, filepath.Join(dir, entry.Name()))
		}
	}
	for _, name := range names {
		file, _ := os.ReadFile(name)
		text = append(append(text, file...), '\n')
	}
	return text
}
