package pid1

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// A command is one program in a session, with all that descends from it.
type command struct {
	*wire.Command
	resident *resident
	line     *wire.Conn
	launch   *launch
	leads    bool // a Unix session of its own

	stopped chan struct{}
	exited  chan *wire.Exited
}

// marked is the limit on file locks that bears the command's mark.
func (c *command) marked() unix.Rlimit {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_LOCKS, &limit)
	return unix.Rlimit{Cur: min(limit.Cur, c.Mark), Max: c.Mark}
}

func exitedWith(status unix.WaitStatus, usage *unix.Rusage) *wire.Exited {
	return &wire.Exited{Status: status, CPUTime: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), LargestBytes: usage.Maxrss << 10}
}

// follow passes on signals until the program ends. What it leaves running
// stays, unless the program was killed.
func (c *command) follow() {
	signals := make(chan *wire.Signal)
	done := make(chan struct{})
	defer close(done)
	go c.listen(signals, done)
	ticker := time.NewTicker(diskPoll)
	defer ticker.Stop()

	var diskFull, timedOut bool
	for began, room := time.Now(), c.resident.room; ; {
		select {
		case signal := <-signals:
			c.signal(signal)
		case <-c.stopped:
			_ = c.line.Send(&wire.Report{Stopped: true})
		case <-ticker.C:
			diskFull = diskFull || room.diskFull()
			if timeout := c.Spawn.Timeout; timeout > 0 && time.Since(began) > timeout && !timedOut {
				timedOut = true
				c.kill()
			}
		case exited := <-c.exited:
			exited.DiskFull, exited.TimedOut = diskFull || room.diskFull(), timedOut
			if exited.Status != 0 && c.Spawn.MaxTasks > 0 {
				exited.Stragglers = len(processes()) + room.ownTasks() - c.launch.ownTasks
			}
			if exited.Killed() {
				c.kill()
			}
			c.conclude(&wire.Report{Exited: exited})
			return
		}
	}
}

// listen turns the end of the line into a last signal.
func (c *command) listen(signals chan<- *wire.Signal, done <-chan struct{}) {
	for open := true; open; {
		var request wire.Request
		open = c.line.Receive(&request) == nil && request.Signal != nil
		select {
		case signals <- request.Signal:
		case <-done:
			return
		}
	}
}

// signal takes nil to mean that nobody waits for the command any more.
func (c *command) signal(signal *wire.Signal) {
	if signal == nil {
		c.launch.terminal.restoreOuter()
		c.kill()
		return
	}
	number, pid := signal.Number, c.launch.pid
	switch {
	case c.leads && number == unix.SIGTSTP: // which Linux discards for a leader
		number = unix.SIGSTOP
	case c.leads && number == unix.SIGHUP && c.launch.terminal != nil: // which it ignores
		number = unix.SIGKILL
	}
	switch {
	case signal.Target == wire.Everyone && number == unix.SIGKILL:
		c.kill()
	case signal.Target == wire.Everyone:
		c.signalAll(number)
	case signal.Target == wire.Program || unix.Kill(-pid, number) == unix.ESRCH:
		_ = unix.Kill(pid, number)
	}
}

// killPatience bounds the wait for a command's processes to be gone.
const killPatience = 3 * time.Second

// kill ends the command's processes, and waits for them to go.
func (c *command) kill() {
	_ = unix.Kill(-c.launch.pid, unix.SIGKILL)
	c.resident.mutex.Lock()
	if c.resident.running[c.launch.pid] == c {
		_ = unix.Kill(c.launch.pid, unix.SIGKILL)
	}
	c.resident.mutex.Unlock()
	deadline := time.Now().Add(killPatience)
	for pause := 100 * time.Microsecond; c.signalAll(unix.SIGKILL) && time.Now().Before(deadline); pause = min(2*pause, 5*time.Millisecond) {
		time.Sleep(pause)
	}
}

// signalAll signals each process that bears the command's mark, and reports
// whether there may have been any.
func (c *command) signalAll(number unix.Signal) (found bool) {
	for _, pid := range processes() {
		var limit unix.Rlimit
		switch err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit); {
		case err == unix.ESRCH: // it may have forked as it went
			found = true
		case err == nil && limit.Max == c.Mark:
			found = true
			_ = unix.Kill(pid, number)
		}
	}
	return found
}

// processes lists all in the room but PID 1.
func processes() (pids []int) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer proc.Close()
	names, _ := proc.Readdirnames(-1)
	for _, name := range names {
		if pid, _ := strconv.Atoi(name); pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// conclude lets go of the command, and makes its last report.
func (c *command) conclude(report *wire.Report) {
	var t *terminal
	if c.launch != nil {
		t = c.launch.terminal
	}
	if !c.leads {
		c.resident.mutex.Lock()
		if t != nil {
			// Giving up a terminal hangs up its foreground, so PID 1 takes that first.
			_ = unix.IoctlSetPointerInt(int(t.slave.Fd()), unix.TIOCSPGRP, unix.Getpgrp())
			_ = unix.IoctlSetInt(int(t.slave.Fd()), unix.TIOCNOTTY, 0)
		}
		c.resident.borrower = nil
		c.resident.mutex.Unlock()
	}
	if t != nil {
		wire.CloseAll(t.master, t.slave)
	}
	if c.Spawn.Terminal != nil {
		wire.CloseAll(c.Spawn.Terminal.Outer)
	}
	_ = c.line.Send(report)
	c.Line.Close()
}
