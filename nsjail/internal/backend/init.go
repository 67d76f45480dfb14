package backend

import (
	"context"
	"math/bits"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
)

// CLONE_NEWNET is left out because it is slow; PID 1 unshares it while it mounts.
// CLONE_NEWCGROUP is left out because it must follow joining the cgroup.
const namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS

// An Init is a sandbox's PID 1, which is our child.
type Init struct {
	conn     *wire.Conn
	launcher string
	pid      int
	bare     bool

	// Once reaped, the pid may be another process's, and must get no signal.
	reaping sync.Once
	mutex   sync.Mutex
	reaped  bool
	status  unix.WaitStatus
}

// StartInit executes the launcher in new namespaces, unless bare. It does not wait for it to load.
func StartInit(launcher string, bare bool) (*Init, error) {
	conn, theirs, err := wire.Pair("PID 1", wire.Blocking)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	i := &Init{launcher: launcher, conn: conn, bare: bare}
	if i.pid, err = forkInit(launcher, int(theirs.Fd()), bare); err != nil {
		conn.Close()
		return nil, i.explainStart(err)
	}
	return i, nil
}

func forkInit(launcher string, socket int, bare bool) (pid int, err error) {
	var c fork.Checklist
	var flags uintptr
	c.Add("leave the caller's session", unix.SYS_SETSID)
	if socket != pid1.SocketFD {
		c.Add("pass the socket", unix.SYS_DUP3, socket, pid1.SocketFD, 0)
	}
	c.Add("close the caller's descriptors", unix.SYS_CLOSE_RANGE, 0, ^uintptr(0), unix.CLOSE_RANGE_CLOEXEC)
	c.Add("pass the socket", unix.SYS_FCNTL, pid1.SocketFD, unix.F_SETFD, 0)
	if !bare {
		flags = namespaceFlags
		// uid 0 is not mapped in the new user namespace, so execve clears the
		// permitted set. Ambient capabilities survive it; see capabilities(7).
		c.SetCapabilities(pid1.Capabilities)
		for rest := uint32(pid1.Capabilities); rest != 0; rest &= rest - 1 {
			c.Add("keep capabilities", unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, bits.TrailingZeros32(rest))
		}
	}
	c.ResetSignals()
	c.Exec(launcher, []string{pid1.Name, wire.Protocol}, []string{pid1.Environment})
	return c.Start(flags)
}

// MapIDs gives PID 1's user namespace the plan's one user and group.
func (i *Init) MapIDs(p *plan.Plan) error {
	if i.bare {
		return nil
	}
	return p.Identity.MapInto(i.pid, p.Setup.ID, p.Setup.ID)
}

// receive returns the next report. If there is an error, the report is empty.
func (i *Init) receive() (report wire.Report, err error) {
	if err := i.conn.Receive(&report); err != nil {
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
