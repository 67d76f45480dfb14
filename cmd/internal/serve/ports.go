package serve

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// newTransport connects only inside the sandbox, whatever address it is given.
func (b *box) newTransport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(address)
			number, _ := strconv.ParseUint(port, 10, 16) // routePort wrote it
			return b.Dial(ctx, uint16(number))
		},
		// The connection never leaves the machine, and the peer is the sandbox by construction.
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: true},
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
		MaxIdleConns:           8,
		MaxIdleConnsPerHost:    8,
		IdleConnTimeout:        30 * time.Second,
	}
}

// routePort passes a request on to a program's own server, upgrades included.
func (s *server) routePort(w http.ResponseWriter, r *http.Request, to target) error {
	b := s.find(to.id)
	if b == nil {
		return unreachable(to.id)
	} else if isFalse(b.ingress.AllowPublicTraffic) && !same(r.Header.Get(trafficHeader), b.trafficToken) {
		return refuse(http.StatusForbidden, "this sandbox's ports are private; send its traffic token in %s", trafficHeader)
	}
	return s.enter(w, r, b, b.portRequests, &httputil.ReverseProxy{
		Transport:     b.transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // a program's faults are not the operator's
		Rewrite:       func(request *httputil.ProxyRequest) { s.rewrite(request, b, to.port) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			explained := unreachable(b.ID)
			if errors.Is(err, syscall.ECONNREFUSED) {
				explained.Message = fmt.Sprintf("The sandbox is running but the port is not open; nothing listens on %d", to.port)
			} else if !b.ended() && !b.Paused() {
				explained.Message = fmt.Sprintf("port %d gave no HTTP reply; if it serves HTTPS, list it in httpsPorts", to.port)
			}
			_ = reply(w, explained.Status, explained)
		},
	})
}

func (s *server) rewrite(request *httputil.ProxyRequest, b *box, port uint16) {
	in, out, number := request.In, request.Out, strconv.Itoa(int(port))
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", "localhost:"+number, in.URL.RawQuery
	if slices.Contains(b.ingress.HTTPSPorts, port) {
		out.URL.Scheme = "https"
	}
	out.Host = cmp.Or(b.ingress.maskedHost(number), in.Host)
	request.SetXForwarded()
	// The program is not trusted with the server's credentials. It may use the first two names for its own.
	for header, secret := range map[string]string{keyHeader: s.Key, tokenHeader: b.token} {
		if slices.ContainsFunc(in.Header.Values(header), func(value string) bool { return same(value, secret) }) {
			out.Header.Del(header)
		}
	}
	out.Header.Del(trafficHeader)
}
