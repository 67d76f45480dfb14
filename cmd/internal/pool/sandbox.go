package pool

import (
	"context"
	"net"
	"time"

	"github.com/jail/jail/nsjail"
)

// A Sandbox is one session of a pool. Its fields never change.
type Sandbox struct {
	// ID is lower-case letters and digits, and cannot be guessed. The log has Session.ID instead.
	ID      string
	Started time.Time
	// Data is the [Spec]'s.
	Data any
	// Limits are those in force, where 0 is none.
	Limits nsjail.Limits
	// Session is for commands that want a [nsjail.Result], and for listing changes.
	Session *nsjail.Session
}

// Kill ends the sandbox, paused or not, and returns once nothing of it is left. It may be called more than once.
func (s *Sandbox) Kill() {}

// Done is closed when the sandbox begins to end, for whatever reason. By then [Pool.Get] no longer finds it.
// Kill and expiry close it before any process dies.
func (s *Sandbox) Done() <-chan struct{} { return nil }

// Wait returns the result of the whole session, once it has ended and its changes are kept.
func (s *Sandbox) Wait() (*nsjail.Result, error) { return nil, errUnbuilt }

// Deadline is when the sandbox expires, or the zero time for never. A paused sandbox does not expire.
func (s *Sandbox) Deadline() time.Time { return time.Time{} }

// SetDeadline moves the deadline either way.
func (s *Sandbox) SetDeadline(deadline time.Time) {}

// Pause freezes every process until Resume. With keepProcesses false it ends them instead, and only the files stay.
// Start, Dial and file calls then fail with [ErrPaused]; streams that were open stay open and silent.
func (s *Sandbox) Pause(keepProcesses bool) error { return errUnbuilt }

// Resume lets a paused sandbox run until a new deadline, and reports whether it was paused. If it was not, nothing changes.
func (s *Sandbox) Resume(deadline time.Time) (resumed bool, err error) { return false, errUnbuilt }

// Paused reports whether the sandbox is paused.
func (s *Sandbox) Paused() bool { return false }

// Snapshot stores the files under a name, paused or not, in place of any snapshot that had it.
// Package nsjail/snapshot checks names, and lists and removes snapshots.
func (s *Sandbox) Snapshot(name string) error { return errUnbuilt }

// Dial connects to a TCP port on the sandbox's loopback. If nothing listens, the error wraps syscall.ECONNREFUSED.
func (s *Sandbox) Dial(ctx context.Context, port uint16) (net.Conn, error) { return nil, errUnbuilt }

// Metrics are what a sandbox uses at one moment. The totals are in [Sandbox.Limits].
type Metrics struct {
	At time.Time
	// CPUTime is summed over all processes since the start.
	CPUTime time.Duration
	// MemoryBytes includes CacheBytes, which is files in memory.
	MemoryBytes, CacheBytes int64
	DiskBytes               int64
}

// Metrics measures the sandbox now, paused or not. The pool keeps no history.
func (s *Sandbox) Metrics() (Metrics, error) { return Metrics{}, errUnbuilt }

// A Network narrows what the operator's policy lets a sandbox reach, and never adds to it. Allow wins over Deny.
type Network struct {
	// Allow are addresses, CIDR blocks, names and *.name. One that the operator's policy does not reach stays out of reach.
	Allow []string
	// Deny are addresses and CIDR blocks. 0.0.0.0/0 denies everything, IPv6 included, and names in Allow need it.
	Deny []string
}

// SetNetwork replaces the narrowing, and ends the connections that it no longer allows.
// If the error wraps [ErrInvalid], nothing has changed.
func (s *Sandbox) SetNetwork(network Network) error { return errUnbuilt }
