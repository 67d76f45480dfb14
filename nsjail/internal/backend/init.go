package backend

import (
	"context"
	"errors"
	"math/bits"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1"
	"github.com/jail/jail/nsjail/internal/pid1/scripted"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// CLONE_NEWNET is left out because it is slow, so a scripted PID 1 unshares it while we go on.
// CLONE_NEWCGROUP is left out because it must follow joining the cgroup.
const namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// An Init is a sandbox's PID 1, which is our child.
type Init struct {
	conn *wire.Conn
	// scripted is nil if PID 1 has Go's runtime.
	scripted *scripted.Init
	launcher string
	pid      int
	bare     bool
	// executed waits until the child has become the launcher.
	executed func() error

	// Once reaped, the pid may be another process's, and must get no signal.
	reaping sync.Once
	mutex   sync.Mutex
	reaped  bool
	status  unix.WaitStatus
}

// StartInit executes the launcher in new namespaces, unless bare. It does not wait for it to load.
// PID 1 starts Go's runtime only if it needsRuntime, or if the launcher cannot do without.
func StartInit(launcher string, bare, needsRuntime bool) (*Init, error) {
	conn, theirs, err := wire.Pair("PID 1", wire.Blocking)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	i := &Init{launcher: launcher, conn: conn, bare: bare}
	flags, socket, args, env := uintptr(namespaceFlags), 0, []string{script.EntryName, script.EntryVersion}, []string{}
	if needsRuntime = needsRuntime || bare || !script.HasEntry(launcher); needsRuntime {
		flags, socket, args, env = flags|unix.CLONE_NEWNET, pid1.SocketFD, []string{pid1.Name, wire.Protocol}, []string{pid1.Environment}
	}
	if bare {
		flags = 0
	}
	i.pid, i.executed, err = fork.Begin(flags, func(s *script.Script) {
		s.Call(fork.Doing("leave the caller's session"), unix.SYS_SETSID)
		passOnly(s, int(theirs.Fd()), socket)
		if !bare {
			keepCapabilities(s)
		}
		fork.ResetSignals(s)
		s.Call(wire.StepExec.Doing("execute"), unix.SYS_EXECVE, launcher, args, env)
	})
	if err != nil {
		conn.Close()
		return nil, i.explainStart(err)
	}
	if !needsRuntime {
		i.scripted, err = scripted.Boot(conn)
	}
	return i, err
}

// passOnly has one descriptor outlive the execution, under the number target.
func passOnly(s *script.Script, fd, target int) {
	if fd != target {
		s.Call(fork.Doing("pass the socket"), unix.SYS_DUP3, fd, target)
	}
	s.Call(fork.Doing("close the caller's descriptors"), unix.SYS_CLOSE_RANGE, 0, -1, unix.CLOSE_RANGE_CLOEXEC)
	s.Call(fork.Doing("pass the socket"), unix.SYS_FCNTL, target, unix.F_SETFD, 0)
}

// keepCapabilities is needed because uid 0 is not mapped in the new user namespace, so
// execve clears the permitted set. Ambient capabilities survive it; see capabilities(7).
func keepCapabilities(s *script.Script) {
	fork.SetCapabilities(s, steps.Capabilities)
	for rest := uint32(steps.Capabilities); rest != 0; rest &= rest - 1 {
		s.Call(fork.Doing("keep capabilities"), unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, bits.TrailingZeros32(rest))
	}
}

// tell ignores a PID 1 that has gone: the next receive will show that.
func (i *Init) tell(request *wire.Request) error {
	if i.scripted != nil {
		return i.scripted.Tell(request)
	}
	return i.conn.Tell(request)
}

// MapIDs gives PID 1's user namespace the plan's one user and group.
func (i *Init) MapIDs(p *plan.Plan) error {
	if err := i.executed(); err != nil {
		return i.explainStart(err)
	} else if i.bare {
		return nil
	} else if err := p.Identity.MapInto(i.pid, p.Setup.ID, p.Setup.ID); !errors.Is(err, unix.EACCES) {
		return err
	}
	return i.mapIDsOnceDumpable(p)
}

// receive returns the next report. If there is an error, the report is empty.
func (i *Init) receive() (report wire.Report, err error) {
	if i.scripted != nil {
		report, err = i.scripted.Receive()
	} else {
		err = i.conn.Receive(&report)
	}
	if err != nil {
		return wire.Report{}, i.explainSilence(err)
	} else if report.Failure != nil {
		return wire.Report{}, report.Failure
	}
	return report, nil
}

// await is like receive, but kills PID 1 if ctx ends first.
func (i *Init) await(ctx context.Context) (wire.Report, error) {
	defer context.AfterFunc(ctx, i.kill)()
	return i.receive()
}

// reap returns once PID 1 and every process in the sandbox are dead.
func (i *Init) reap() unix.WaitStatus {
	i.reaping.Do(func() {
		for unix.Waitid(unix.P_PID, i.pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
			continue
		}
		i.mutex.Lock()
		defer i.mutex.Unlock()
		i.status, i.reaped = fork.Reap(i.pid), true
	})
	return i.status
}
