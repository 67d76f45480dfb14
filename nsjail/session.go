package nsjail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// A Session is a sandbox that lasts over many commands. Files and background
// processes persist from one to the next. It is safe for concurrent use.
type Session struct {
	// run has no program. It holds the room, the limits on the whole, and the
	// features, which therefore act once.
	run           *run
	terms         terms
	filter, guard []byte
	groups        *groupPool // nil without a cgroup
	began         time.Time
	catchingUp    sync.Mutex

	mutex    sync.Mutex
	running  map[uint64]*member // by mark
	lastMark uint64
	commands int
	lastBusy time.Time
	closed   bool
	members  sync.WaitGroup
}

// ErrSessionEnded is the error of what came too late for a session, or was cut off by its end.
var ErrSessionEnded = errors.New("the session has ended; start another")

// StartSession builds the sandbox that template describes, with its Policy,
// Launcher, Helper and Warn, and keeps it until [Session.Close] or until ctx
// is done.
//
// The policy's Timeout, CPUTime and MaxOutput bound each command. Its other
// limits bound all the session's processes together.
func StartSession(ctx context.Context, template *Cmd) (*Session, error) {
	cmd := &Cmd{
		Args: []string{"(session)"}, Policy: template.Policy, Stdout: io.Discard, Stderr: io.Discard,
		Launcher: template.Launcher, Helper: template.Helper, Warn: template.Warn, ctx: ctx, started: true,
	}
	// Files count as memory, and would leave no room for the command that removes them.
	if p := &cmd.Policy; p.Disk == 0 && p.Memory >= minMemory {
		p.Disk = min(defaultDisk, p.Memory/4*3)
	}
	r := newRun(cmd)
	s := &Session{run: r, running: map[uint64]*member{}}
	cmd.run = r
	if err := r.take(r.markLast, template.checkForSession, r.plan, s.plan, r.prepare, r.awaitRoom, r.launch, s.nestGroups); err != nil {
		return nil, err
	}
	s.terms.Layers, s.terms.Warnings = r.result.Layers, r.warnings
	s.began, s.lastBusy = r.began, time.Now()
	r.limiter.polling = r.limiter.poll(nil)
	go r.supervise()
	return s, nil
}

// checkForSession refuses a template that no session can have.
func (c *Cmd) checkForSession() error {
	switch p := c.Policy; {
	case c.inSession():
		return errors.New("--session: a session cannot start inside another; drop it")
	case slices.Contains(p.Without, Namespaces):
		return errors.New("--without namespaces: a session cannot do without them; drop it, or run each command with jail")
	case p.Scan:
		return errScanInSession
	case p.Trace:
		return errTraceInSession
	case p.Isolation != "" && p.Isolation != "native":
		return errors.New("--isolation " + p.Isolation + ": a session needs native isolation; drop it, or run each command with jail")
	}
	return nil
}

// plan adds what is a session's to the run's spec, and hides the control sockets.
func (s *Session) plan() error {
	r := s.run
	if r.onReady = append(r.onReady, s.reside); r.gateway != nil {
		r.gateway.echo = s.echo
	}
	var locks unix.Rlimit
	if _ = unix.Getrlimit(unix.RLIMIT_LOCKS, &locks); locks.Max < 1<<32 {
		return errors.New("a session tells its commands apart by their limit on file locks, which is too low here; lift it (ulimit -Hx unlimited)")
	}
	s.lastMark = min(locks.Max, 1<<62)
	if dir, err := state.Sessions.Path(); err == nil {
		if sockets, err := rootfs.Resolve(dir); err == nil {
			for _, place := range r.shownAt(sockets.Path) {
				r.setup.Root.Entries = append(r.setup.Root.Entries, rootfs.Entry{Kind: rootfs.Mask, Path: place})
			}
		}
	}
	return nil
}

// reside takes what was meant for one program, and keeps it for each command.
func (s *Session) reside(r *run) error {
	s.terms, s.filter, s.guard = termsOf(r), r.spawn.Filter, r.spawn.Guard
	r.spawn.Resident, r.spawn.Filter, r.spawn.Guard, r.spawn.Timeout, r.policy.CPUTime = true, nil, nil, 0, 0
	// Every command inherits PID 1's filters, so they may refuse only what each profile does.
	if r.spawn.InitFilters != nil {
		r.spawn.InitFilters = [][]byte{seccomp.Shield()}
		if r.profile == "default" || r.profile == "strict" {
			r.spawn.InitFilters = append(r.spawn.InitFilters, seccomp.SessionInit())
		}
		if r.spawn.DiskGuard != nil {
			r.spawn.InitFilters = append(r.spawn.InitFilters, r.spawn.DiskGuard)
		}
	}
	if w := r.limiter.watcher; w != nil {
		w.killing = s.blame
	}
	if r.files.disk != nil {
		r.files.disk.exceeded = s.outOfDisk
	}
	r.enders = slices.Insert(r.enders, 0, func() {
		s.refuseMore()
		s.members.Wait()
	})
	if r.limiter.version() != "v2" {
		return nil
	}
	return r.limiter.group.Enclose(r.child.pid)
}

// nestGroups makes ready for the commands' cgroups, now that PID 1 has made its cgroup namespace.
func (s *Session) nestGroups() error {
	l := s.run.limiter
	if l.group == nil {
		return nil
	}
	if l.version() == "v2" {
		inner, err := l.group.Divide(l.groupLimits(), l.identity.uid)
		if err != nil {
			return err
		}
		l.enclosure, l.group = l.group, inner
	}
	nest, err := l.group.Nest()
	if err == nil {
		s.groups = newGroupPool(nest)
		s.run.atClose(s.groups.close)
	}
	return err
}

// outOfDisk kills every process, and leaves the session for a command that can make room.
func (s *Session) outOfDisk() (lives bool) {
	s.mutex.Lock()
	for _, m := range s.running {
		m.ending.CompareAndSwap(nil, StatusDisk)
	}
	s.mutex.Unlock()
	_ = s.run.room.send(&wire.Request{KillMarked: wire.AnyMark})
	return true
}

func (s *Session) refuseMore() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.closed = true
}

// ID names the session, and is the ID of its result.
func (s *Session) ID() string { return s.terms.ID }

// Command returns a Cmd that runs in the session, with streams, limits and a
// result of its own. Several may run at once.
//
// Its zero Policy is the session's. It may set Env and Dir, lower a limit
// other than Disk, and choose the "strict" Seccomp; Start refuses all else.
// Wait returns when the program ends. What that leaves running stays, unless
// it was killed: by ctx, a limit or SIGKILL.
func (s *Session) Command(ctx context.Context, name string, arg ...string) *Cmd {
	cmd := CommandContext(ctx, name, arg...)
	cmd.session, cmd.Launcher, cmd.Helper = s, s.run.cmd.Launcher, s.run.cmd.Helper
	return cmd
}

// Changes lists the changes made so far to the policy's CopyOnWrite and Inputs.
// It warns if the list is cut short.
func (s *Session) Changes() ([]Change, error) {
	changes, omitted, err := s.ListChanges()
	if omitted > 0 {
		s.run.report(fmt.Sprintf("the list has only the first %d changes, and leaves out %d", len(changes), omitted))
	}
	return changes, err
}

// ListChanges is like [Session.Changes], but counts what it leaves out, as [Result.ChangesOmitted] does.
func (s *Session) ListChanges() (changes []Change, omitted int, err error) {
	s.mutex.Lock()
	closed := s.closed
	if !closed {
		s.members.Add(1) // the room's files must stay open meanwhile
		defer s.members.Done()
	}
	s.mutex.Unlock()
	if closed {
		return nil, 0, ErrSessionEnded
	}
	var list changeList
	err = s.run.compareTrees(&list)
	changes, omitted = list.finish()
	return changes, omitted, err
}

// Close ends every process, and returns what [Session.Wait] does. It may be
// called more than once.
func (s *Session) Close() (*Result, error) {
	s.refuseMore()
	s.run.end(StatusExited)
	return s.Wait()
}

// Wait returns once the session has ended, with the result of the whole: its
// outputs, changes, connections and denials. Kept changes go by its ID.
func (s *Session) Wait() (*Result, error) {
	return s.run.cmd.Wait()
}

func (c *Cmd) inSession() bool { return c.session != nil || c.Policy.Session != "" }

// resolveSession is reached only by a plan: a command in a session joins it.
func (s *spec) resolveSession() error {
	if s.cmd.inSession() {
		return errors.New("--plan cannot go with --session; give it the flags that the session was started with")
	}
	return nil
}
