// Package pool keeps lasting sandboxes by ID, for jailctl serve and jailctl mcp.
//
// Everything in it is safe for concurrent use. An error may name a path of the
// host's, so pass it through a sandbox.Redactor before a client sees it. Those of [Files] never do.
package pool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/hosted"
	"github.com/jail/jail/nsjail/snapshot"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/image"
)

// Errors to test for with [errors.Is].
var (
	// ErrFull is a refusal at a bound, such as that on sandboxes. The message names the bound.
	ErrFull = errors.New("a limit was reached")
	// ErrClosed is a call on a pool that is closing.
	ErrClosed = errors.New("the server is closing")
	// ErrEnded is a call on a sandbox that has ended.
	ErrEnded = nsjail.ErrSessionEnded
	// ErrPaused is a call that needs a running sandbox, or a second Pause.
	ErrPaused = errors.New("the sandbox is paused; resume it first")
	// ErrNoTemplate is an image or a snapshot that does not exist.
	ErrNoTemplate = errors.New("there is no such image or snapshot")
	// ErrInvalid is a request that is malformed or cannot be enforced.
	ErrInvalid = errors.New("the request is invalid")
)

// A kindError is one of those errors, in more telling words.
type kindError struct {
	kind, cause error
}

func (e kindError) Error() string   { return e.cause.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.cause} }

func errorOf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Errorf(format, args...)}
}

// Config is the operator's choice for every sandbox of a pool.
type Config struct {
	// Policy is the ceiling. Its Timeout, CPUTime and MaxOutput bound each command, as in a session.
	Policy nsjail.Policy
	// Max bounds the sandboxes, paused ones included.
	Max int
	// Hosted makes sandboxes as a hosted interpreter's callers expect them: the user and group are "user",
	// the home is /home/user, the root is writable, and a command or a file call may ask for Root.
	// Commands then have no time limit unless the policy sets one.
	Hosted bool
	// Say gets messages for the operator.
	Say func(string)
}

// A Pool owns sandboxes. They all end with this process, however it ends.
type Pool struct {
	config Config

	mutex     sync.Mutex
	sandboxes map[string]*Sandbox
	// taken counts those too that are starting or ending, and so does live.
	taken  int
	live   sync.WaitGroup
	closed bool
}

// New refuses a policy that no sandbox could start under.
func New(config Config) (*Pool, error) {
	policy := &config.Policy
	if policy.Session != "" || policy.Isolation == "wasm" || policy.Scan || slices.Contains(policy.Without, nsjail.Namespaces) {
		return nil, errors.New("each client gets a lasting sandbox of its own; drop --session, --isolation wasm, --scan and --without namespaces")
	}
	if config.Hosted {
		policy.Timeout, policy.WritableRoot = cmp.Or(policy.Timeout, nsjail.Unlimited), true
	}
	if _, err := sandbox.Command(context.Background(), *policy, "true").Plan(); err != nil {
		return nil, err
	}
	if config.Say == nil {
		config.Say = func(string) {}
	}
	p := &Pool{config: config, sandboxes: map[string]*Sandbox{}}
	if config.Hosted {
		p.sweepForks()
	}
	return p, nil
}

// A Spec is what a client chooses of a new sandbox.
type Spec struct {
	// Image and Snapshot, if set, take the place of the policy's Image and From.
	Image, Snapshot string
	// Network narrows the policy's. Its zero value does not.
	Network Network
	// Lifetime is how long from now the sandbox expires. If it is 0, it never does.
	Lifetime time.Duration
	// OnExpiry is what happens then.
	OnExpiry Expiry
	// Data is the caller's own, and is [Sandbox.Data] from the moment that the sandbox can be found.
	Data any
}

// An Expiry is what becomes of a sandbox at its deadline.
type Expiry int

const (
	Kill Expiry = iota
	Pause
	// PauseFiles is a pause that keeps only the files.
	PauseFiles
)

// Create returns once the sandbox takes commands. ctx bounds only the wait.
func (p *Pool) Create(ctx context.Context, spec Spec) (*Sandbox, error) {
	policy, err := p.policyFor(spec)
	if err != nil {
		return nil, err
	} else if err := p.reserve(); err != nil {
		return nil, err
	}
	session, err := p.start(ctx, policy)
	if err != nil {
		p.release()
		return nil, err
	}
	s := newSandbox(p, session, spec)
	if len(spec.Network.Allow)+len(spec.Network.Deny) > 0 {
		err = s.SetNetwork(spec.Network) // no process has run yet
	}
	if err == nil {
		err = p.add(s)
	}
	go s.awaitEnd()
	if err != nil {
		s.Kill()
		return nil, err
	}
	s.SetDeadline(s.Deadline()) // which starts the timer
	return s, nil
}

// policyFor looks a snapshot up itself, since Policy.From would also take a run's kept changes.
func (p *Pool) policyFor(spec Spec) (policy nsjail.Policy, err error) {
	policy = p.config.Policy
	switch {
	case spec.Snapshot != "":
		policy.Image, policy.From = spec.Image, spec.Snapshot
		if _, err = snapshot.Find(spec.Snapshot); errors.Is(err, snapshot.ErrNone) {
			err = kindError{ErrNoTemplate, err}
		}
	case spec.Image != "":
		policy.Image, policy.From = spec.Image, ""
		dir, _ := state.Images.Path() // without it, the session's start says why
		if _, missing := image.Store(dir).Trees().Find(spec.Image); dir != "" && missing != nil {
			err = errorOf(ErrNoTemplate, "there is no image %q; jailctl image ls lists them", spec.Image)
		}
	}
	return policy, err
}

func (p *Pool) start(ctx context.Context, policy nsjail.Policy) (*hosted.Session, error) {
	// The session lasts as long as its context, which must outlive ctx.
	lasting, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, cancel)
	template := sandbox.Command(lasting, policy, "")
	template.Warn = p.config.Say
	session, err := hosted.Start(lasting, *template, p.config.Hosted)
	if !stop() && err == nil {
		_, _ = session.Close()
		return nil, ctx.Err()
	}
	return session, err
}

func (p *Pool) reserve() error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.closed {
		return ErrClosed
	} else if p.taken >= p.config.Max {
		return errorOf(ErrFull, "the server already holds its limit of %d sandboxes; end one, or try again later", p.config.Max)
	}
	p.taken++
	p.live.Add(1)
	return nil
}

func (p *Pool) release() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.taken--
	p.live.Done()
}

func (p *Pool) add(s *Sandbox) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.closed {
		return ErrClosed
	}
	p.sandboxes[s.ID] = s
	return nil
}

func (p *Pool) forget(s *Sandbox) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.sandboxes, s.ID)
}

// newID has 130 random bits, and fits in a DNS label with a port before it.
func newID() string { return strings.ToLower(rand.Text()) }

// Get returns nil if there is no such sandbox, or it has begun to end.
func (p *Pool) Get(id string) *Sandbox {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.sandboxes[id]
}

// List returns the sandboxes that Get would, oldest first.
func (p *Pool) List() []*Sandbox {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return slices.SortedFunc(maps.Values(p.sandboxes), func(a, b *Sandbox) int { return a.Started.Compare(b.Started) })
}

// Close ends every sandbox, and returns once they have ended and their changes are kept.
func (p *Pool) Close() {
	p.mutex.Lock()
	p.closed = true
	p.mutex.Unlock()
	for _, s := range p.List() {
		go s.Kill()
	}
	p.live.Wait()
}
