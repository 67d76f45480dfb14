package nsjail

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A run is the supervisor of one Cmd, from Start to its Result.
type run struct {
	*spec
	cmd *Cmd
	ctx context.Context

	child     *child
	childErr  error
	room      room
	ready     *wire.Ready
	limiter   *limiter
	streams   *streams
	denials   denials
	spawnSent bool
	launched  bool
	began     time.Time
	enders    []func()
	closers   []func()

	// running is true from the program's start until every process is dead.
	running atomic.Bool
	// stopWanted says that the user, and not the program, asked for the next stop.
	stopWanted atomic.Bool
	ending     ending
	warning    sync.Mutex

	done   chan struct{}
	result Result
	err    error
}

func newRun(cmd *Cmd) *run {
	r := &run{cmd: cmd, ctx: cmd.ctx, done: make(chan struct{}), result: newResult()}
	if r.ctx == nil {
		r.ctx = context.Background()
	}
	return r
}

func newResult() Result {
	return Result{
		Schema: 1, ID: fmt.Sprintf("%016x", rand.Uint64()),
		LimitsHit: []string{}, Enforcement: map[string]string{}, Denials: []Denial{}, Warnings: []string{},
		Changes: []Change{}, Outputs: []Output{}, Connections: []Connection{},
		Layers: Layers{Isolation: "native", Namespaces: []string{}, Seccomp: "none", Cgroup: "none"},
	}
}

// take takes steps towards the program's first instruction, and abandons the
// run if one fails.
func (r *run) take(steps ...func() error) error {
	for _, step := range steps {
		err := r.ctx.Err()
		if err == nil {
			err = step()
		}
		if err != nil {
			r.abandon(err)
			return r.err
		}
	}
	return nil
}

// plan starts PID 1 first, since that takes longest, and checks the policy
// while it loads. It does nothing until it is told.
func (r *run) plan() (err error) {
	if !slices.Contains(r.cmd.Policy.Without, Cgroup) {
		_, _ = cgroup.Find() // this may move us to another cgroup, which PID 1 must be born in
	}
	r.child, r.childErr = startChild(r.cmd)
	if r.spec, err = resolve(r.cmd); err != nil {
		return err
	}
	r.result.Limits = r.limits
	return nil
}

// prepare sends PID 1 the room to build.
func (r *run) prepare() (err error) {
	if r.limiter, err = findLimiter(r.spec, cgroup.Find); err != nil {
		return err
	}
	// The watcher measures the scratch space and System V objects through these.
	if r.limiter.parent == nil || len(r.limiter.lacks) > 0 {
		r.setup.SendStage, r.setup.SendIPC = true, true
	}
	room, err := r.open(r)
	if err != nil {
		return err
	}
	r.room = room
	if err := r.call(r.onPrepare); err != nil {
		return err
	}
	if err := r.adoptSources(); err != nil {
		return err
	}
	if err := r.room.send(&wire.Request{Setup: &r.setup}); err != nil {
		return err
	}
	r.atClose(r.limiter.close)
	return r.limiter.create(r.result.ID)
}

func (r *run) awaitRoom() (err error) {
	if r.streams, err = openStreams(r); err != nil {
		return err
	}
	// If nothing waits on the room, PID 1 can go straight on to the program.
	if r.cmd.started && len(r.onReady) == 0 {
		if err := r.sendSpawn(); err != nil {
			return err
		}
	}
	defer context.AfterFunc(r.ctx, r.room.kill)()
	report, err := r.room.receive()
	if err != nil {
		return err
	}
	r.ready = report.Ready
	r.atClose(func() { wire.CloseAll(r.ready.Proc, r.ready.Stage, r.ready.Segments, r.ready.Queues) })
	r.result.Layers.LandlockABI = r.ready.LandlockABI
	for _, what := range r.ready.Unconfined {
		r.unconfine(what)
	}
	if r.ready.Proc == nil {
		return r.call(r.onReady) // a command in a session, which enforces its limits
	}
	r.limiter.watchThrough(r.procReader())
	if err := r.call(r.onReady); err != nil {
		return err
	}
	r.limiter.countHeld(r.ready, r.report)
	return nil
}

// procReader returns a reader of the room's /proc, for one goroutine.
func (r *run) procReader() procfs.Reader {
	return procfs.Reader{Dir: r.ready.Proc, Reaper: r.ready.PID, HostReaper: r.child.pid}
}

func (r *run) call(hooks []hook) error {
	for _, hook := range hooks {
		if err := hook(r); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) sendSpawn() error {
	if r.spawnSent {
		return nil
	}
	r.spawnSent = true
	defer r.streams.handedOver()
	return r.room.send(&wire.Request{Spawn: &r.spawn})
}

func (r *run) launch() error {
	// Only now that the room is built, or they would bury the reason for a refusal.
	r.reportAll(r.warnings)
	r.began = time.Now()
	if err := r.sendSpawn(); err != nil {
		return err
	}
	defer context.AfterFunc(r.ctx, r.room.kill)()
	report, err := r.room.receive()
	if err != nil {
		return err
	}
	r.result.Layers.Namespaces, r.result.Layers.Seccomp = r.namespaceNames(), r.profile
	r.result.Layers.Cgroup, r.result.Enforcement = r.limiter.version(), r.limiter.enforcement()
	if listener := report.Started.Listener; listener != nil {
		r.serveFilter(listener)
	} else if r.spawn.Filter != nil {
		r.report("refused system calls cannot be listed, because an outer sandbox holds the only seccomp listener")
	}
	r.result.Layers.Unconfined = r.unconfined
	r.launched = true
	r.running.Store(true)
	r.wakePollers()
	r.streams.start(report.Started.Master)
	return nil
}

// wakePollers says that a program has started.
func (r *run) wakePollers() {
	for _, poller := range r.files.pollers {
		poller.wake()
	}
}

// abandon ends a run whose program never ran.
func (r *run) abandon(err error) {
	if r.room != nil {
		r.room.destroy()
	} else {
		if r.child != nil {
			r.child.destroy()
		}
		r.logRefusal()
	}
	if r.streams != nil {
		r.streams.abandon()
	}
	r.result.Layers.LandlockABI = 0
	if r.ctx.Err() != nil {
		r.result.Status, r.result.ExitCode, r.err = StatusCancelled, exitKilled, context.Cause(r.ctx)
	} else {
		r.err = r.diagnose(err)
		r.result.fail(r.err)
	}
	r.close()
}

// atEnd registers work that adds to the result once every process is dead.
func (r *run) atEnd(ender func()) { r.enders = append(r.enders, ender) }

// atClose registers clean-up, which runs last and in reverse order.
func (r *run) atClose(closer func()) { r.closers = append(r.closers, closer) }

func (r *run) close() {
	for _, ender := range r.enders {
		ender()
	}
	if r.cmd.HostHints && r.spec != nil && r.result.ExitCode != 0 && r.result.ExitCode != exitRefused {
		r.noteUnsharedFiles()
	}
	r.result.Denials = r.denials.list()
	for _, closer := range slices.Backward(r.closers) {
		closer()
	}
	close(r.done)
}

// report tells the caller of a protection that is weaker than they would expect.
func (r *run) report(warning string) {
	r.warning.Lock()
	defer r.warning.Unlock()
	r.result.Warnings = append(r.result.Warnings, warning)
	if r.cmd.Warn != nil {
		r.cmd.Warn(warning)
	}
}

// An execError is a program that could not be executed, in a sandbox that was sound.
type execError struct{ error }

func (e execError) Unwrap() error { return e.error }

// hit adds a limit to those that were met.
func (r *Result) hit(limit string) {
	r.LimitsHit = slices.Compact(slices.Sorted(slices.Values(append(r.LimitsHit, limit))))
}

func (r *Result) fail(err error) {
	r.Status, r.ExitCode, r.Error = StatusError, exitRefused, err.Error()
	if _, ok := errors.AsType[execError](err); ok {
		if r.ExitCode = exitCannotRun; errors.Is(err, os.ErrNotExist) {
			r.ExitCode = exitNotFound
		}
	}
}
