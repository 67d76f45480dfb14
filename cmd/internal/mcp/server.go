// Package mcp serves a lasting sandbox to each client of the Model Context Protocol.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/kept"
)

const maxMessageBytes = 16 << 20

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

func (s *Server) clientOf(session *sdk.ServerSession) (*client, error) {
	const maxClients = 64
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
		return nil, errClosing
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
		_, _ = b.session.Close() // awaitEnd reports it
		<-b.ended
	}
	return b
}

// A keptQuota limits the changes kept from all of a server's sandboxes to one
// --disk. Without it, a client could fill the host's disk by calling reset.
type keptQuota struct {
	mutex sync.Mutex
	// limit is 0 where it is lifted.
	limit, total int64
	bytes        map[string]int64 // by ID
}

func (q *keptQuota) add(result *nsjail.Result) {
	size := kept.Bytes(result.ID)
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.limit = result.Limits.DiskBytes
	if q.limit > 0 {
		q.bytes[result.ID], q.total = size, q.total+size
	}
}

// checkSpace refuses another sandbox while the kept changes are at the limit.
func (q *keptQuota) checkSpace() error {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.limit == 0 || q.total < q.limit {
		return nil
	}
	// A person may have applied or discarded some since.
	q.total = 0
	for id := range q.bytes {
		q.bytes[id] = kept.Bytes(id)
		q.total += q.bytes[id]
	}
	maps.DeleteFunc(q.bytes, func(_ string, size int64) bool { return size == 0 })
	if q.total < q.limit {
		return nil
	}
	const maxNamedRuns = 5 // keeps the refusal to a readable line
	ids := slices.SortedFunc(maps.Keys(q.bytes), func(a, b string) int { return cmp.Compare(q.bytes[b], q.bytes[a]) })
	return fmt.Errorf("no new sandbox can start, because the changes kept from earlier ones have reached the --disk limit of %s. None is lost. "+
		"Ask the user to run jailctl apply ID or jailctl discard ID, and then call again. The IDs, largest first: %s",
		flags.FormatSize(q.limit), strings.Join(ids[:min(len(ids), maxNamedRuns)], ", "))
}
