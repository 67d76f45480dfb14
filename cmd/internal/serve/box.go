package serve

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jail/jail/cmd/internal/interpreter"
	"github.com/jail/jail/cmd/internal/pool"
)

// settings are what a client chose of a sandbox, and what a fork inherits.
type settings struct {
	templateID string
	metadata   map[string]string
	variables  []string
	lifetime   time.Duration
	onExpiry   pool.Expiry
	autoResume bool
	ingress    ingress
}

// A box is a sandbox, with what the protocol keeps beside it.
type box struct {
	*pool.Sandbox
	settings
	limits limits
	// token admits to commands and files, and trafficToken to the interpreter and to private ports.
	token, trafficToken string
	// life is done soon after the sandbox has begun to end.
	life context.Context

	calls, portRequests, commands, watches quota
	transport                              *http.Transport
	history                                history
	interpreter                            *interpreter.Interpreter

	// signedCalls has a value for each signed URL that is being served.
	signedCalls chan struct{}
	// heldBytes is the sum of its calls' charges.
	heldBytes atomic.Int64

	egress atomic.Pointer[egress]

	// changing orders pauses and changes of the network, and guards filesOnly.
	changing sync.Mutex
	// filesOnly says that the last pause ended the processes.
	filesOnly bool

	mutex     sync.Mutex
	processes map[int]*process
	watchers  map[string]*watcher
}

// adopt makes a new sandbox known to clients until it ends.
func (s *server) adopt(sandbox *pool.Sandbox, chosen settings, rules egress) *box {
	life, end := context.WithCancel(context.Background())
	b := &box{Sandbox: sandbox, settings: chosen, limits: s.limits, token: newToken(), trafficToken: newToken(), life: life,
		calls: newQuota(maxCalls, "calls"), portRequests: newQuota(maxPortRequests, "requests to its ports"),
		commands: newQuota(maxCommands, "commands"), watches: newQuota(maxWatchers, "watchers"),
		signedCalls: make(chan struct{}, maxSignedCalls), processes: map[int]*process{}, watchers: map[string]*watcher{}}
	b.egress.Store(&rules)
	b.interpreter = interpreter.New(sandbox, interpreter.Options{Dir: sandbox.Dir, Env: b.environment()})
	b.transport = b.newTransport()
	s.mutex.Lock()
	s.boxes[b.ID] = b
	s.mutex.Unlock()
	go func() {
		b.sampleUntilEnd()
		end()
		b.transport.CloseIdleConnections()
		s.mutex.Lock()
		defer s.mutex.Unlock()
		delete(s.boxes, b.ID)
	}()
	return b
}

func (b *box) ended() bool {
	select {
	case <-b.Done():
		return true
	default:
		return false
	}
}

func (s *server) find(id string) *box {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if b := s.boxes[id]; b != nil && !b.ended() {
		return b
	}
	return nil
}

func (s *server) all() []*box {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(s.boxes)), (*box).ended)
}

// wake fails for a paused sandbox, unless it resumes on traffic and this request is entitled to wake it.
func (s *server) wake(b *box, entitled bool) error {
	if !b.Paused() {
		return nil
	}
	b.changing.Lock()
	defer b.changing.Unlock()
	if !entitled || !b.autoResume || b.filesOnly {
		return unreachable(b.ID)
	}
	_, err := b.Resume(time.Now().Add(max(b.lifetime, s.capped(defaultLifetime))))
	return err
}

// environment is what a command gets beyond the policy's variables.
func (b *box) environment() []string {
	return slices.Concat([]string{"E2B_SANDBOX=true", "E2B_SANDBOX_ID=" + b.ID, "E2B_TEMPLATE_ID=" + b.templateID}, b.variables)
}

// assignments always writes NAME=VALUE, since a bare NAME would pass on the operator's own variable.
func assignments(variables map[string]string) ([]string, error) {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(variables[name], "\x00") {
			return nil, invalid("the variable %.100q cannot be set: a name must not be empty or hold =, and neither it nor its value may hold a NUL", name)
		}
		list = append(list, name+"="+variables[name])
	}
	return list, nil
}
