// Package pool keeps lasting sandboxes by ID, for jailctl serve and jailctl mcp.
//
// Everything in it is safe for concurrent use. An error may name a path of the
// host's, so pass it through a sandbox.Redactor before a client sees it. Those of [Files] never do.
package pool

import (
	"context"
	"errors"
	"time"

	"github.com/jail/jail/nsjail"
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

var errUnbuilt = errors.New("not built yet")

// Config is the operator's choice for every sandbox of a pool.
type Config struct {
	// Policy is the ceiling. Its Timeout, CPUTime and MaxOutput bound each command, as in a session.
	Policy nsjail.Policy
	// Max bounds the sandboxes, paused ones included.
	Max int
	// Hosted makes sandboxes as a hosted interpreter's callers expect them: the user and group are "user",
	// the home is /home/user, the root is writable, and a command or a file call may ask for Root.
	Hosted bool
	// Say gets messages for the operator.
	Say func(string)
}

// A Pool owns sandboxes. They all end with this process, however it ends.
type Pool struct{}

// New refuses a policy that no sandbox could start under.
func New(config Config) (*Pool, error) { return nil, errUnbuilt }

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
func (p *Pool) Create(ctx context.Context, spec Spec) (*Sandbox, error) { return nil, errUnbuilt }

// Fork makes a sandbox for each spec, from the files that source has now. Their Image and Snapshot are ignored.
// The two lists match specs, and at each index one of them is nil. source may be paused.
func (p *Pool) Fork(ctx context.Context, source *Sandbox, specs []Spec) ([]*Sandbox, []error) {
	return nil, nil
}

// Get returns nil if there is no such sandbox, or it has begun to end.
func (p *Pool) Get(id string) *Sandbox { return nil }

// List returns the sandboxes that Get would, oldest first.
func (p *Pool) List() []*Sandbox { return nil }

// Close ends every sandbox, and returns once they have ended and their changes are kept.
func (p *Pool) Close() {}
