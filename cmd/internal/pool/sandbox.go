package pool

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/hosted"
	"github.com/jail/jail/nsjail/snapshot"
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
	// Dir is the folder that commands start in.
	Dir string

	pool     *Pool
	hosted   *hosted.Session
	onExpiry Expiry
	// done is closed by beginEnd, and ended once nothing is left.
	done, ended chan struct{}
	beginEnd    func()
	// fileCalls and watchers hold a token for each that is under way.
	fileCalls, watchers chan struct{}
	ownHelper           helperCopy

	// pausing is held while the sandbox is paused or resumed, which may take seconds.
	pausing sync.Mutex
	paused  atomic.Bool

	mutex    sync.Mutex
	deadline time.Time
	expiry   *time.Timer
}

func newSandbox(p *Pool, session *hosted.Session, spec Spec) *Sandbox {
	s := &Sandbox{
		ID: newID(), Started: time.Now(), Data: spec.Data, Limits: session.Limits(), Session: session.Session, Dir: session.Dir(),
		pool: p, hosted: session, onExpiry: spec.OnExpiry, done: make(chan struct{}), ended: make(chan struct{}),
		fileCalls: make(chan struct{}, maxFileCalls), watchers: make(chan struct{}, maxWatchers),
	}
	if spec.Lifetime != 0 {
		s.deadline = s.Started.Add(spec.Lifetime)
	}
	s.beginEnd = sync.OnceFunc(func() {
		p.forget(s)
		close(s.done)
		s.SetDeadline(s.Deadline()) // which now only stops the timer
	})
	return s
}

func (s *Sandbox) awaitEnd() {
	_, _ = s.Session.Wait()
	s.beginEnd()
	s.ownHelper.close()
	s.pool.release()
	close(s.ended)
}

func (s *Sandbox) isDone() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// checkRunning is for a call that needs the sandbox's processes.
func (s *Sandbox) checkRunning() error {
	if s.isDone() {
		return ErrEnded
	} else if s.Paused() {
		return ErrPaused
	}
	return nil
}

// Kill ends the sandbox, paused or not, and returns once nothing of it is left. It may be called more than once.
func (s *Sandbox) Kill() {
	s.beginEnd()
	_, _ = s.hosted.Close() // Wait has the outcome
	<-s.ended
}

// Done is closed when the sandbox begins to end, for whatever reason. By then [Pool.Get] no longer finds it.
// Kill and expiry close it before any process dies.
func (s *Sandbox) Done() <-chan struct{} { return s.done }

// Wait returns the result of the whole session, once it has ended and its changes are kept.
func (s *Sandbox) Wait() (*nsjail.Result, error) {
	<-s.ended
	return s.Session.Wait()
}

// Deadline is when the sandbox expires, or the zero time for never. A paused sandbox does not expire.
func (s *Sandbox) Deadline() time.Time {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.deadline
}

// SetDeadline moves the deadline either way.
func (s *Sandbox) SetDeadline(deadline time.Time) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.deadline = deadline; s.expiry != nil {
		s.expiry.Stop()
	}
	if !deadline.IsZero() && !s.isDone() {
		// Go's runtime can hold a stopped timer until it is due, and would hold the whole sandbox with it.
		owner := weak.Make(s)
		s.expiry = time.AfterFunc(time.Until(deadline), func() {
			if s := owner.Value(); s != nil {
				s.expire(deadline)
			}
		})
	}
}

func (s *Sandbox) expire(deadline time.Time) {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	if s.checkRunning() != nil || !s.Deadline().Equal(deadline) {
		return
	}
	if s.onExpiry != Kill {
		err := s.pause(s.onExpiry == Pause)
		if err == nil || s.isDone() {
			return
		}
		s.pool.config.Say("a sandbox could not be paused at its deadline, so it was ended: " + err.Error())
	}
	s.Kill()
}

// Pause freezes every process until Resume. With keepProcesses false it ends them instead, and only the files stay.
// Start, Dial and file calls then fail with [ErrPaused]; streams that were open stay open and silent.
func (s *Sandbox) Pause(keepProcesses bool) error {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	if err := s.checkRunning(); err != nil {
		return err
	}
	return s.pause(keepProcesses)
}

func (s *Sandbox) pause(keepProcesses bool) (err error) {
	s.paused.Store(true) // first, so that no more commands come
	if !keepProcesses {
		err = s.hosted.EndProcesses()
	}
	if err == nil {
		err = s.hosted.Pause()
	}
	s.paused.Store(err == nil)
	return err
}

// Resume lets a paused sandbox run until a new deadline, and reports whether it was paused. If it was not, nothing changes.
func (s *Sandbox) Resume(deadline time.Time) (resumed bool, err error) {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	if err := s.checkRunning(); !errors.Is(err, ErrPaused) {
		return false, err
	}
	if err := s.hosted.Resume(); err != nil {
		return false, err
	}
	s.SetDeadline(deadline)
	s.paused.Store(false)
	return true, nil
}

// Paused reports whether the sandbox is paused.
func (s *Sandbox) Paused() bool { return s.paused.Load() }

// Snapshot stores the files under a name, paused or not, in place of any snapshot that had it.
// Package nsjail/snapshot checks names, and lists and removes snapshots.
func (s *Sandbox) Snapshot(name string) error {
	if err := snapshot.CheckName(name); err != nil {
		return kindError{ErrInvalid, err}
	}
	return s.Session.Snapshot(name)
}

// Dial connects to a TCP port on the sandbox's loopback. If nothing listens, the error wraps syscall.ECONNREFUSED.
func (s *Sandbox) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	if err := s.checkRunning(); err != nil {
		return nil, err
	}
	return s.hosted.Dial(ctx, port)
}

// Metrics are what a sandbox uses at one moment. The totals are in [Sandbox.Limits].
type Metrics = hosted.Metrics

// Metrics measures the sandbox now, paused or not. The pool keeps no history.
func (s *Sandbox) Metrics() (Metrics, error) { return s.hosted.Metrics() }

// A Network narrows what the operator's policy lets a sandbox reach, and never adds to it. Allow wins over Deny.
type Network struct {
	// Allow are addresses, CIDR blocks, names and *.name. One that the operator's policy does not reach stays out of reach.
	Allow []string
	// Deny are addresses and CIDR blocks. 0.0.0.0/0 denies everything, IPv6 included, and names in Allow need it.
	Deny []string
}

// SetNetwork replaces the narrowing, and ends the connections that it no longer allows.
// If the error wraps [ErrInvalid], nothing has changed.
func (s *Sandbox) SetNetwork(network Network) error {
	err := s.hosted.Narrow(network.Allow, network.Deny)
	if errors.As(err, new(hosted.NarrowingError)) {
		return kindError{ErrInvalid, err}
	}
	return err
}
