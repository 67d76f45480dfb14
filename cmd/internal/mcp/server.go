// Package mcp serves a lasting sandbox to each client of the Model Context Protocol.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
)

const (
	maxClients      = 64
	maxMessageBytes = 16 << 20
)

const instructions = `These tools share one private Linux sandbox. Files, background processes and Python variables last until reset.
/sandbox, /tmp and the home folder are writable, and system folders are not. The host's other files and the network are out of reach unless the operator granted them.
No argument can lift a limit or a denial; if one blocks the task, tell the user the flag that the result names.`

var errClosing = errors.New("the server is closing")

// A Server gives each client a sandbox under the operator's policy.
type Server struct {
	policy nsjail.Policy
	say    func(string)
	redact *sandbox.Redactor
	kept   keptQuota
	sdk    *sdk.Server

	mutex   sync.Mutex
	clients map[*sdk.ServerSession]*client // nil once closed
}

// New refuses a policy that no sandbox could start under. say gets messages for the operator.
func New(policy nsjail.Policy, say func(string)) (*Server, error) {
	if policy.Session != "" || policy.Isolation != "" && policy.Isolation != "native" ||
		policy.Scan || slices.Contains(policy.Without, nsjail.Namespaces) {
		return nil, errors.New("each client gets a lasting native sandbox of its own; drop --session, --isolation, --scan and --without namespaces")
	}
	redact := sandbox.NewRedactor(&policy, say)
	if _, err := sandbox.Command(context.Background(), policy, "true").Plan(); err != nil {
		return nil, err
	}
	s := &Server{policy: policy, say: say, redact: redact, kept: keptQuota{bytes: map[string]int64{}}, clients: map[*sdk.ServerSession]*client{}}
	s.sdk = sdk.NewServer(&sdk.Implementation{Name: "jail", Version: nsjail.Version}, &sdk.ServerOptions{Instructions: instructions})
	s.addTools()
	return s, nil
}

// ServeStdio serves one client until it leaves or ctx ends.
func (s *Server) ServeStdio(ctx context.Context) error {
	defer s.close()
	session, err := s.sdk.Connect(context.Background(), stdioTransport(), nil)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- session.Wait() }()
	select {
	case err = <-done:
	case <-ctx.Done():
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s *Server) clientOf(session *sdk.ServerSession) (*client, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch c := s.clients[session]; {
	case c != nil:
		return c, nil
	case s.clients == nil:
		return nil, errClosing
	case len(s.clients) >= maxClients:
		return nil, fmt.Errorf("the server already holds its limit of %d sandboxes; try again when a client has left", maxClients)
	}
	c := &client{server: s}
	s.clients[session] = c
	go func() {
		_ = session.Wait()
		c.endBox(true)
		s.mutex.Lock()
		defer s.mutex.Unlock()
		delete(s.clients, session)
	}()
	return c, nil
}

// close returns once every sandbox has ended and its changes are kept.
func (s *Server) close() {
	s.mutex.Lock()
	clients := s.clients
	s.clients = nil
	s.mutex.Unlock()
	var all sync.WaitGroup
	for _, c := range clients {
		all.Go(func() { c.endBox(true) })
	}
	all.Wait()
}
