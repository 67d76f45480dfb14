// Package mcp serves a lasting sandbox to each client of the Model Context Protocol.
package mcp

import (
	"cmp"
	"errors"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
)

const (
	maxMessageBytes = 16 << 20
	maxSandboxes    = 64
)

// A Server gives each client a sandbox under the operator's policy.
type Server struct {
	policy nsjail.Policy
	say    func(string)
	redact *sandbox.Redactor
	pool   *pool.Pool
	kept   keptQuota
	sdk    *sdk.Server

	mutex   sync.Mutex
	clients map[*sdk.ServerSession]*client // nil once closed
}

// New refuses a policy that no sandbox could start under. say gets messages for the operator.
func New(policy nsjail.Policy, say func(string)) (*Server, error) {
	policy.Dir = cmp.Or(policy.Dir, projectFolder(policy))
	s := &Server{say: say, redact: sandbox.NewRedactor(&policy, say), kept: keptQuota{bytes: map[string]int64{}}, clients: map[*sdk.ServerSession]*client{}}
	s.policy = policy
	policy.Timeout, policy.CPUTime, policy.MaxOutput = nsjail.Unlimited, 0, nsjail.Unlimited // see callLimits
	var err error
	if s.pool, err = pool.New(pool.Config{Policy: policy, Max: maxSandboxes, Say: say}); err != nil {
		return nil, err
	}
	s.sdk = sdk.NewServer(&sdk.Implementation{Name: "jail", Version: nsjail.Version}, &sdk.ServerOptions{Instructions: instructions(s.policy)})
	s.sdk.AddReceivingMiddleware(dropNullArguments)
	s.addTools()
	return s, nil
}

func (s *Server) clientOf(session *sdk.ServerSession) (*client, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch c := s.clients[session]; {
	case c != nil:
		return c, nil
	case s.clients == nil:
		return nil, pool.ErrClosed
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

// A client owns one sandbox at a time, started when first needed.
type client struct {
	server       *Server
	mutex        sync.Mutex
	box          *box
	disconnected bool
}

func (c *client) current() (_ *box, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.disconnected {
		return nil, pool.ErrClosed
	} else if c.box == nil || c.box.endReported.Load() {
		c.box, err = c.server.startBox()
	} else if isClosed(c.box.ended) {
		return nil, errors.New(c.box.whyEnded())
	}
	return c.box, err
}

// endBox ends the sandbox, and returns it if there was one.
func (c *client) endBox(disconnecting bool) *box {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	b := c.box
	c.box, c.disconnected = nil, c.disconnected || disconnecting
	if b != nil {
		b.sandbox.Kill()
		<-b.ended
	}
	return b
}
