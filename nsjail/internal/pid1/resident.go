package pid1

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A resident is the PID 1 of a session, which forks one command after another.
//
// The part of the checklist that all commands share is done once, to the
// thread that forks them. So PID 1 need not keep the right to do it, and they
// are all in one Landlock domain, where they can signal and reach each other.
type resident struct {
	room *room
	// keepsAdmin says that each command makes its own cgroup namespace.
	// Version 2 lets no child be born outside its parent's.
	keepsAdmin bool
	// stranger says that each command has yet to give up the caller's identity.
	stranger bool
	forked   chan struct{}

	// mutex is held across a fork, so that no child is reaped unknown.
	mutex    sync.Mutex
	running  map[int]*command
	forking  *command
	borrower *command // the command whose terminal controls PID 1's session
}

// reside serves commands until the supervisor says to end, or is gone.
func (r *room) reside(spawn *wire.Spawn, supervisor *wire.Conn) error {
	r.resident = &resident{room: r, keepsAdmin: spawn.CgroupDir != nil, forked: make(chan struct{}, 1), running: map[int]*command{}}
	wire.CloseAll(append(append(spawn.Streams[:], spawn.CgroupDir), spawn.CgroupJoins...)...)
	if err := r.resident.settle(); err != nil {
		return err
	}
	if err := supervisor.Send(&wire.Report{Started: new(wire.Started)}); err != nil {
		return err
	}
	go r.resident.reap()
	for {
		var request wire.Request
		if err := supervisor.Receive(&request); err != nil {
			return err
		}
		if request.Command == nil {
			return supervisor.Send(&wire.Report{Exited: r.resident.leave()})
		}
		r.resident.start(request.Command)
	}
}

// settle puts this thread under the layers that every command shares.
func (p *resident) settle() error {
	if !p.keepsAdmin {
		if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
			return os.NewSyscallError("create the cgroup namespace", err)
		}
	}
	for capability := 0; knownCapability(capability); capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0); err != nil {
			return os.NewSyscallError("empty the bounding set", err)
		}
	}
	drop := p.room.dropPrivileges
	if p.keepsAdmin {
		drop, p.stranger = p.room.dropAllButAdmin, p.room.Stranger
	}
	if err := drop(); err != nil {
		return err
	}
	p.room.Stranger = false
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("set no_new_privs", err)
	}
	if ruleset := p.room.ruleset; ruleset >= 0 {
		if _, _, errno := unix.RawSyscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset), 0, 0); errno != 0 {
			return os.NewSyscallError("apply the Landlock ruleset", errno)
		}
		unix.Close(ruleset)
		p.room.ruleset = -1
	}
	return nil
}

// start forks a command, or tells its line why not.
func (p *resident) start(wanted *wire.Command) {
	c := &command{
		Command: wanted, resident: p, line: &wire.Conn{File: wanted.Line},
		stopped: make(chan struct{}, 1), exited: make(chan *wire.Exited, 1),
	}
	if p.stranger {
		_ = unix.Setfsuid(p.room.ID) // the program must own its terminal
	}
	p.mutex.Lock()
	if p.forking = c; wanted.Spawn.Terminal != nil && p.borrower == nil {
		p.borrower = c
	}
	c.leads = p.borrower != c
	var err error
	if c.launch, err = p.room.spawn(&wanted.Spawn); err == nil {
		p.running[c.launch.pid] = c
	}
	p.mutex.Unlock()
	if err != nil {
		c.conclude(&wire.Report{Failure: failure(err)})
		return
	}
	_ = c.launch.reportStarted(c.line) // follow sees a line that has closed
	notify(p.forked)
	go c.follow()
}

// lendsSession reports whether the program being forked stays in PID 1's
// session. That can have just one terminal, which no other command may share.
func (p *resident) lendsSession() bool { return p == nil || !p.forking.leads }

func leadSession(c *fork.Checklist, t *terminal) {
	c.Add("create the process group", unix.SYS_SETSID)
	if t != nil {
		c.Add("take the terminal", unix.SYS_IOCTL, t.slave.Fd(), unix.TIOCSCTTY, 0)
	}
}

// identify adds the steps that make a child one command's, and not PID 1's.
func (p *resident) identify(c *fork.Checklist) {
	if p == nil {
		return
	}
	c.SetLimit(unix.RLIMIT_LOCKS, p.forking.marked())
	if id := p.room.ID; p.stranger {
		c.Add("set the user", unix.SYS_SETRESUID, id, id, id)
		c.Add("forbid tracing PID 1", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0) // whose memory the child still shares
	}
}

// reap buries every process, and tells each command of its program.
func (p *resident) reap() {
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL|unix.WUNTRACED, &usage)
		if err == unix.ECHILD {
			<-p.forked
		}
		if err != nil {
			continue
		}
		p.mutex.Lock()
		if c := p.running[pid]; c != nil && status.Stopped() {
			notify(c.stopped)
		} else if c != nil {
			delete(p.running, pid)
			c.exited <- exitedWith(status, &usage)
		}
		p.mutex.Unlock()
	}
}

// leave ends every process, and sums up the session.
func (p *resident) leave() *wire.Exited {
	p.mutex.Lock() // for good: a command learns of the end when its line closes
	diskFull := p.room.diskFull()
	endEveryone()
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage)
	exited := exitedWith(0, &usage)
	exited.DiskFull = diskFull
	return exited
}

func notify(event chan struct{}) {
	select {
	case event <- struct{}{}:
	default:
	}
}
