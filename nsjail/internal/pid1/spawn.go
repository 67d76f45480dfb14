package pid1

import (
	"cmp"
	"encoding/binary"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/pid1/steps"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// start forks the program, closes the descriptors that came with it, and reports Started.
func (s *sandbox) start(c *command) error {
	listener, err := s.spawn(c)
	wire.CloseAll(append(append(c.Streams[:], c.CgroupDir, c.Control), c.CgroupJoins...)...)
	defer wire.CloseAll(listener, c.master)
	if err != nil {
		return err
	}
	c.began, s.running = time.Now(), append(s.running, c)
	s.rearmWatch()
	_ = c.conn.Send(&wire.Report{Started: &wire.Started{Listener: listener, Master: c.master, PID: c.pid}}) // the loop sees a socket that has closed
	return nil
}

// spawn returns once the child has executed. If it fails, the child has been reaped.
func (s *sandbox) spawn(c *command) (listener *os.File, err error) {
	list := script.New()
	known := list.Data(script.Struct{s.null, s.ruleset})
	p := &steps.Program{
		Spawn: c.Spawn, Sandbox: &steps.Sandbox{Setup: s.Setup, Null: known.Word(0), Ruleset: known.Word(8)},
		Threads: s.threads, InSession: s.session, Mark: c.mark, Leader: c.leader,
	}
	if c.Control != nil {
		p.ControlFD = int(c.Control.Fd())
		c.Args = append(c.Args, strconv.Itoa(p.ControlFD))
	}
	p.Fork(list)
	err = list.Run()
	c.pid, c.master, c.slave = list.Value(p.Child.PID), steps.Take(list, p.Master), steps.Take(list, p.Slave)
	gate := steps.Take(list, p.Gate)
	defer wire.CloseAll(gate)
	if c.pid == 0 {
		return nil, err
	}
	// In a session PID 1 is confined already. Otherwise it needed its rights for the fork.
	var unconfined error
	if !s.session {
		unconfined = s.confine(c.InitFilters)
		openGate(gate, c.pid, unconfined == nil)
	}
	p.Child.Await(list, func() {
		// In a session other commands can hold the child up, so it is killed if it is stopped, or if nobody waits for it any more.
		if s.session && (isStopped(c.pid) || descriptor.Ready(int(c.conn.File.Fd()), unix.POLLRDHUP) != 0) {
			_ = unix.Kill(c.pid, unix.SIGKILL)
		}
	})
	for target := range c.Streams {
		_ = unix.Dup3(s.null, target, 0)
	}
	if err = cmp.Or(unconfined, list.Err()); err != nil {
		fork.Reap(c.pid)
	}
	return steps.Take(list, p.Listener), err
}

// openGate lets the child go on, or ends it. A PID 1 that has given up its rights may not signal
// a child that still has them, so the gate itself leads to an exit. The kill is for a child that is stuck.
func openGate(gate *os.File, child int, pass bool) {
	number := uint64(steps.Pass)
	if !pass {
		number++
	}
	if _, err := gate.Write(binary.NativeEndian.AppendUint64(nil, number)); err != nil || !pass {
		_ = unix.Kill(child, unix.SIGKILL)
	}
}

func isStopped(child int) bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, child, &info, unix.WSTOPPED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err != nil || info.Signo != 0
}
