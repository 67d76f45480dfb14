// Package serve speaks E2B's protocol over HTTP, so that its stock SDKs drive the sandboxes of a pool.
//
// One address serves three things, which route.go tells apart: the control API, the calls on one
// sandbox, and the ports that its programs listen on. docs/serve.md is the manual.
package serve

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
)

// Config is what the operator chose.
type Config struct {
	// Policy is the ceiling for every sandbox.
	Policy nsjail.Policy
	// Address is [HOST:]PORT, on loopback if it has no host.
	Address string
	// Domain is the server's name, which has the sandboxes' ports as its subdomains. It may be empty.
	Domain string
	// CertFile and KeyFile turn on TLS.
	CertFile, KeyFile string
	// Key is what every control call must bear.
	Key string
	// Templates are each NAME=IMAGE.
	Templates []string
	// Team is the prefix of the snapshots that clients may make, see and use.
	Team string

	MaxSandboxes, MaxSnapshots int
	// MaxUpload and MaxLifetime are none if they are not positive.
	MaxUpload   int64
	MaxLifetime time.Duration

	Say func(string)
}

type server struct {
	Config
	pool      *pool.Pool
	redact    *sandbox.Redactor
	limits    limits
	templates map[string]template
	// names are those that a request's Host may have, or be a subdomain of.
	names []string
	// portDomain is what the SDKs put after PORT-ID in the host name of a port.
	portDomain string

	control, calls, cells http.Handler

	mutex     sync.Mutex
	boxes     map[string]*box
	creations map[string]*creation

	// storing is apart from mutex, since it is held while the disk is read.
	storing sync.Mutex
	// saving has the snapshots that are being saved, and sources the sandbox that each saved one came from.
	saving  map[string]bool
	sources map[string]string
}

// limits bound each command and each cell, and are 0 for none. They are not left
// to the session, where they would bound the whole life of an interpreter's kernel.
type limits struct {
	time   time.Duration
	output int64
}

// NewKey makes a key in the only form that older SDKs accept.
func NewKey() string { return "e2b_" + newToken() }

func newToken() string {
	random := make([]byte, 20)
	rand.Read(random)
	return hex.EncodeToString(random)
}

// Run serves until ctx is done, and then ends every sandbox. It gives listening the server's URL.
func Run(ctx context.Context, config Config, listening func(url string) error) error {
	s, err := newServer(config)
	if err != nil {
		return err
	}
	listener, url, err := s.listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	if s.pool, err = pool.New(pool.Config{Policy: s.Policy, Max: s.MaxSandboxes, Hosted: true, Say: s.Say}); err != nil {
		return err
	}
	defer s.pool.Close()
	// There is no limit on reading or writing a body, since a stream lasts as long as its command.
	web := &http.Server{Handler: s, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 10 * time.Minute,
		MaxHeaderBytes: maxHeaderBytes, ErrorLog: log.New(sayWriter(s.Say), "", 0)}
	defer context.AfterFunc(ctx, func() { web.Close() })()
	if err := listening(url); err != nil {
		return err
	}
	if err := web.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func matches(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }

func newServer(config Config) (*server, error) {
	s := &server{Config: config, boxes: map[string]*box{}, creations: map[string]*creation{}, saving: map[string]bool{}, sources: map[string]string{}}
	s.Domain, s.Say = strings.ToLower(s.Domain), withoutRepeats(s.Say)
	switch {
	case s.Policy.OutDir != "" || len(s.Policy.Publish) > 0:
		return nil, errors.New("--out and --publish cannot serve many sandboxes; drop them, since clients can fetch files and reach ports by themselves")
	case s.Policy.Truncate:
		return nil, errors.New("--truncate cannot keep the tail of output that is streamed; drop it")
	case (s.CertFile == "") != (s.KeyFile == ""):
		return nil, errors.New("TLS needs both --tls-cert and --tls-key")
	case s.Domain != "" && !matches(`^[a-z0-9-]+(\.[a-z0-9-]+)*(:[0-9]+)?$`, s.Domain):
		return nil, fmt.Errorf("--domain %q is not a host name; write NAME or NAME:PORT", s.Domain)
	case !matches(`^[\w.+/=-]+$`, s.Key): // it goes in a header, and unquoted in a shell's command
		return nil, errors.New("the key may have only letters, digits and _.+/=-; change it, or unset it to have one made")
	case !isName(s.Team):
		return nil, fmt.Errorf("--team %q: %s", s.Team, nameRule)
	case s.MaxSandboxes < 1 || s.MaxSnapshots < 0:
		return nil, errors.New("--max-sandboxes must be at least 1, and --max-snapshots at least 0")
	}
	s.limits = limits{max(s.Policy.Timeout, 0), max(s.Policy.MaxOutput, 0)}
	s.Policy.Timeout, s.Policy.MaxOutput = nsjail.Unlimited, nsjail.Unlimited
	s.redact = sandbox.NewRedactor(&s.Policy, s.Say)
	s.control, s.calls, s.cells = s.controlRoutes(), s.callRoutes(), s.cellRoutes()
	return s, s.offerTemplates()
}

// listen also settles the names that the server answers to.
func (s *server) listen() (listener net.Listener, url string, err error) {
	address := s.Address
	if port := strings.TrimPrefix(address, ":"); !strings.Contains(port, ":") {
		address = "127.0.0.1:" + port
	}
	var certificate tls.Certificate
	if s.CertFile != "" {
		if certificate, err = tls.LoadX509KeyPair(s.CertFile, s.KeyFile); err != nil {
			return nil, "", fmt.Errorf("--tls-cert and --tls-key: %w; give a certificate and its key, in PEM", err)
		}
	}
	if listener, err = net.Listen("tcp", address); err != nil {
		return nil, "", fmt.Errorf("--listen %s: %w; give a free PORT or HOST:PORT", s.Address, err)
	}
	bound := listener.Addr().(*net.TCPAddr)
	port := strconv.Itoa(bound.Port)
	host, _, _ := net.SplitHostPort(strings.ToLower(address))
	if bound.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	s.names, s.portDomain = []string{"localhost", host}, "sbx.localhost:"+port
	origin := net.JoinHostPort(host, port)
	if s.Domain != "" {
		name, given, _ := strings.Cut(s.Domain, ":")
		origin = name + ":" + cmp.Or(given, port)
		s.names, s.portDomain = append(s.names, name), origin
	}
	if s.CertFile != "" {
		// No HTTP/2 is offered, since it cannot carry an upgrade to a sandbox's port.
		return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}}), "https://" + origin, nil
	}
	if !bound.IP.IsLoopback() {
		s.Say("other machines can connect, and the key travels unencrypted; give --tls-cert and --tls-key")
	}
	return listener, "http://" + origin, nil
}
