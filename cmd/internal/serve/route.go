package serve

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The SDKs address these two ports, but no program inside serves them here.
const (
	callsPort = 49983
	cellsPort = 49999
)

const (
	keyHeader     = "X-Api-Key"
	tokenHeader   = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"
	idHeader      = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
)

// A target is a port of a sandbox. The zero value is the control API.
type target struct {
	id   string
	port uint16
}

// targetOf refuses a Host that is not the server's: with DNS rebinding, a web page reaches a
// server on loopback under the page's own name. An address cannot be rebound.
func targetOf(r *http.Request, names []string) (target, error) {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	_, notAddress := netip.ParseAddr(host)
	if notAddress != nil && !slices.ContainsFunc(names, func(name string) bool { return host == name || strings.HasSuffix(host, "."+name) }) {
		return target{}, refuse(http.StatusForbidden, "this server does not answer to the name %.200q; the operator can give it with --domain", host)
	}
	label, _, _ := strings.Cut(host, ".")
	port, id, _ := strings.Cut(label, "-")
	if number, err := strconv.ParseUint(port, 10, 16); err == nil && id != "" && !slices.Contains(names, host) {
		return target{id, uint16(number)}, nil
	}
	id, port = r.Header.Get(idHeader), r.Header.Get(portHeader)
	if id == "" {
		return target{}, nil
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return target{}, invalid("%s needs a port's number in %s", idHeader, portHeader)
	}
	return target{id, uint16(number)}, nil
}

// same compares digests, so that its time does not tell even a secret's length.
func same(given, secret string) bool {
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.rest(s.route)(w, r) }

func (s *server) route(w http.ResponseWriter, r *http.Request) error {
	to, err := targetOf(r, s.names)
	switch {
	case err != nil:
		return err
	case to.id != "" && to.port != callsPort && to.port != cellsPort:
		return s.routePort(w, r, to)
	case to.port != cellsPort && r.URL.Path == "/files" && r.URL.Query().Has("signature"):
		return s.routeSigned(w, r)
	case r.Header.Get("Origin") != "":
		return refuse(http.StatusForbidden, "a web page may not call this server; give it a signed URL or a sandbox's port")
	case to.id != "":
		return s.routeCall(w, r, to)
	case !same(r.Header.Get(keyHeader), s.Key):
		return refuse(http.StatusUnauthorized, "the API key is missing or wrong; set E2B_API_KEY as jailctl serve printed it")
	}
	s.control.ServeHTTP(w, r)
	return nil
}

func (s *server) routeCall(w http.ResponseWriter, r *http.Request, to target) error {
	b := s.find(to.id)
	if b == nil {
		return unreachable(to.id)
	}
	routes, admitted := s.calls, same(r.Header.Get(tokenHeader), b.token)
	if to.port == cellsPort { // the SDKs send only the traffic token to /contexts
		routes, admitted = s.cells, admitted || same(r.Header.Get(trafficHeader), b.trafficToken)
	}
	if r.URL.Path == "/health" {
		return noContent(w, s.wake(b, admitted))
	} else if !admitted {
		return refuse(http.StatusUnauthorized, "the sandbox's token is missing or wrong; connect to the sandbox to get it")
	}
	err := s.enter(w, r, b, b.calls, routes)
	if full, ok := errors.AsType[*refusal](err); ok && full.Status == http.StatusTooManyRequests && isRPC(r) {
		s.refuseRPC(w, r, full)
		return nil
	}
	return err
}

type boxKey struct{}

// boxOf returns the sandbox that a request was admitted to, or nil.
func boxOf(r *http.Request) *box {
	b, _ := r.Context().Value(boxKey{}).(*box)
	return b
}

// enter serves a request that has shown its credential, for no longer than the sandbox lasts.
func (s *server) enter(w http.ResponseWriter, r *http.Request, b *box, bound quota, routes http.Handler) error {
	if err := s.wake(b, true); err != nil {
		return err
	} else if err := bound.take(); err != nil {
		return err
	}
	defer bound.release()
	held := &charge{all: &b.heldBytes}
	defer held.release()
	ctx, cancel := context.WithCancel(context.WithValue(context.WithValue(r.Context(), boxKey{}, b), chargeKey{}, held))
	defer cancel()
	served, cut := make(chan struct{}), make(chan bool, 1)
	stop := context.AfterFunc(b.life, func() {
		cancel()
		cut <- cutOff(w, served)
	})
	defer func() {
		close(served)
		if !stop() && <-cut {
			abort() // the connection's deadlines have passed, so it can carry no other request
		}
	}()
	routes.ServeHTTP(w, r.WithContext(ctx))
	return nil
}

// cutOff frees a handler that is still blocked on its client a second from now, and reports whether it had to.
func cutOff(w http.ResponseWriter, served <-chan struct{}) bool {
	select {
	case <-served:
		return false
	case now := <-time.After(time.Second):
		control := http.NewResponseController(w)
		_, _ = control.SetReadDeadline(now), control.SetWriteDeadline(now) // they fail only if it is closed already
		return true
	}
}

// abort drops the connection in mid-reply. That is how the SDKs learn that a sandbox ended under a stream.
func abort() { panic(http.ErrAbortHandler) }
