package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A dialer makes the gateway's connections, through the caller's proxy if there is one.
type dialer struct {
	addressBook
	outbound
	chooseProxy func(*url.URL) (*url.URL, error)
	connect     func(ctx context.Context, network, address string) (net.Conn, error)
}

func newDialer(config *wire.Gateway, settings *httpproxy.Config) (*dialer, error) {
	for _, setting := range []string{settings.HTTPProxy, settings.HTTPSProxy} {
		if setting == "" || len(config.Grants.Rules)+len(config.Grants.Packages) == 0 && !config.Grants.Internet && !config.MayGrow {
			continue
		}
		if !strings.Contains(setting, "://") {
			setting = "http://" + setting
		}
		// The error must not quote the setting, which may hold a password.
		upstream, err := url.Parse(setting)
		if err != nil || upstream.Hostname() == "" || defaultPort(upstream.Scheme) == "" {
			return nil, errors.New("HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not an http, https or socks5 URL; correct it or unset it")
		}
		if upstream.Scheme == "https" {
			_, _ = x509.SystemCertPool() // load them now, since the confined gateway cannot read them
		}
	}
	// The C library's resolver would load modules, which the gateway cannot read.
	resolver := &net.Resolver{PreferGo: true}
	lookUp := func(ctx context.Context, name string) ([]netip.Addr, error) {
		addrs, err := resolver.LookupNetIP(ctx, "ip", name)
		if failure, ok := errors.AsType[*net.DNSError](err); ok {
			failure.Server = "" // the program sees this error, and must not learn the host's name server
		}
		return addrs, err
	}
	d := &dialer{addressBook: addressBook{lookUp: lookUp}, chooseProxy: settings.ProxyFunc(), connect: new(net.Dialer).DialContext}
	d.grants.Store(&config.Grants)
	return d, nil
}

func defaultPort(scheme string) string {
	return map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}[scheme]
}

// proxyFor returns the caller's proxy for a target, or nil to go directly.
func (d *dialer) proxyFor(scheme string, target netrule.Target) *url.URL {
	if _, err := netip.ParseAddr(target.Host); err != nil && d.explicit(target.Host) != nil || strings.HasSuffix(target.Host, "."+netrule.Localhost) {
		return nil
	}
	upstream, _ := d.chooseProxy(&url.URL{Scheme: scheme, Host: target.String()})
	return upstream
}

// dial connects to a target if the rules allow it.
func (d *dialer) dial(ctx context.Context, target netrule.Target, upstream *url.URL) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	if upstream != nil {
		if err := d.checkForProxy(ctx, target); err != nil {
			return nil, err
		}
		return d.tunnelThrough(ctx, upstream, target)
	} else if d.mayTry(target) && !d.mayLookUp(target.Host) {
		return nil, narrowedOut(target.String())
	}
	addrs, err := d.permitted(ctx, target)
	if err != nil {
		return nil, err
	}
	return d.dialNarrowed(ctx, target, addrs)
}

// checkForProxy judges a target that the caller's proxy will look up. A name that only --allow-internet
// allows must also be public here. Where only the proxy can look names up, it must at least not be a local one.
func (d *dialer) checkForProxy(ctx context.Context, target netrule.Target) error {
	if d.mayTry(target) && !d.narrowing().Permits(target.Host, netip.Addr{}) {
		return narrowedOut(target.String())
	} else if d.grants.Load().Rules.Allow(target) {
		return nil
	}
	_, err := d.permitted(ctx, target)
	if _, unknown := errors.AsType[*net.DNSError](err); !unknown {
		return err
	}
	if last := target.Host[strings.LastIndexByte(target.Host, '.')+1:]; last == target.Host || slices.Contains(localDomains, last) {
		return notAllowed(target)
	}
	return nil
}

// localDomains are top-level names that are never public (RFC 6762, appendix G, and RFC 8375).
var localDomains = []string{"arpa", "corp", "home", "internal", "intranet", "lan", "local", "localdomain", "private"}

// dialTrusted connects to a HOST:PORT from the caller's own settings, wherever it is.
// If that is a proxy which will be asked for one host, the narrowing judges that host, onward, in its place.
func (d *dialer) dialTrusted(ctx context.Context, address, onward string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	target, err := netrule.ParseTarget(address)
	if err != nil {
		return nil, err
	}
	addrs, err := d.find(ctx, target.Host)
	if err != nil {
		return nil, err
	} else if onward == "" {
		return d.dialNarrowed(ctx, target, addrs)
	}
	conn, err := d.dialAny(ctx, addrs, target.Port)
	if err != nil {
		return nil, err
	}
	return d.track(conn, destination{host: onward})
}

// dialAny returns the first connection made. Each address gets a short head
// start on the next, so that one that drops packets costs little.
func (d *dialer) dialAny(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	const headStart = 300 * time.Millisecond
	type outcome struct {
		conn net.Conn
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes, done := make(chan outcome), make(chan struct{})
	defer close(done)
	var first error
	for trying := 0; trying+len(addrs) > 0; {
		var next <-chan time.Time
		if len(addrs) > 0 {
			address := netip.AddrPortFrom(addrs[0], port).String()
			addrs, trying, next = addrs[1:], trying+1, time.After(headStart)
			go func() {
				conn, err := d.connect(ctx, "tcp", address)
				select {
				case outcomes <- outcome{conn, err}:
				case <-done:
					if err == nil {
						conn.Close()
					}
				}
			}()
		}
		select {
		case got := <-outcomes:
			if got.err == nil {
				return got.conn, nil
			}
			trying, first = trying-1, cmp.Or(first, got.err)
		case <-next:
		}
	}
	return nil, cmp.Or(first, errors.New("the name has no address"))
}

func (d *dialer) tunnelThrough(ctx context.Context, upstream *url.URL, target netrule.Target) (net.Conn, error) {
	conn, err := d.dialTrusted(ctx, net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), defaultPort(upstream.Scheme))), target.Host)
	if err != nil {
		return nil, fmt.Errorf("reach the caller's proxy: %w", err)
	}
	_ = conn.SetDeadline(time.Now().Add(dialTime))
	if upstream.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: upstream.Hostname()})
	}
	if strings.HasPrefix(upstream.Scheme, "socks") {
		var socks proxy.Dialer
		socks, err = proxy.FromURL(upstream, dialled{conn})
		if err == nil {
			_, err = socks.Dial("tcp", target.String())
		}
	} else {
		err = askToConnect(conn, upstream.User, target)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("the caller's proxy: %w", err)
	}
	return conn, conn.SetDeadline(time.Time{})
}

// dialled is a proxy.Dialer for a connection that is already made.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

func askToConnect(conn net.Conn, user *url.Userinfo, target netrule.Target) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target.String()}, Host: target.String(), Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	//nolint:bodyclose // the body is the tunnel
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(byteByByte{conn}, maxHeaderBytes)), request)
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("it answered with status %d", response.StatusCode)
	}
	return err
}

// byteByByte keeps a buffered reader from taking what a server says first.
type byteByByte struct{ io.Reader }

func (b byteByByte) Read(data []byte) (int, error) { return b.Reader.Read(data[:min(len(data), 1)]) }
