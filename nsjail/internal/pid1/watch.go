package pid1

import (
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// diskPoll is how often the scratch space is looked at, since a program that
// fills it often cleans up before it ends.
const diskPoll = 50 * time.Millisecond

// watch reaps until the program ends, then ends every other process.
func (r *room) watch(program *launch, supervisor *wire.Conn) *wire.Exited {
	var diskFull, timedOut atomic.Bool
	began := time.Now()
	go func() {
		// Here, so that a program that ends at once need not wait for it.
		if err := r.dropPrivileges(); err != nil {
			r.fail(supervisor, err)
		}
		for {
			socket := []unix.PollFd{{Fd: SocketFD, Events: unix.POLLIN}}
			if n, _ := unix.Poll(socket, int(diskPoll.Milliseconds())); n > 0 {
				r.obey(program, supervisor)
			} else if r.diskFull() {
				diskFull.Store(true)
			}
			if program.Timeout > 0 && time.Since(began) > program.Timeout && !timedOut.Swap(true) {
				signalEveryone(unix.SIGKILL)
			}
		}
	}()

	exited := new(wire.Exited)
	for {
		pid, err := unix.Wait4(-1, &exited.Status, unix.WALL|unix.WUNTRACED, nil)
		if err == unix.EINTR || (err == nil && pid != program.pid) {
			continue
		}
		if err != nil {
			select {} // abandon has reaped the program, and is about to exit
		}
		if !exited.Status.Stopped() {
			break
		}
		_ = supervisor.Send(&wire.Report{Stopped: true})
	}
	exited.DiskFull, exited.TimedOut = diskFull.Load() || r.diskFull(), timedOut.Load()
	if exited.Stragglers = endEveryone(); program.MaxTasks > 0 && exited.Stragglers > 0 {
		exited.Stragglers += r.ownTasks() - program.ownTasks
	}
	if program.terminal != nil {
		wire.CloseAll(program.terminal.slave)
	}

	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage)
	exited.CPUTime = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	exited.LargestBytes = usage.Maxrss << 10
	return exited
}

// obey carries out the supervisor's next request.
func (r *room) obey(program *launch, supervisor *wire.Conn) {
	var request wire.Request
	if err := supervisor.Receive(&request); err != nil || request.Signal == nil {
		program.terminal.restoreOuter()
		r.abandon()
	}
	switch signal := request.Signal; {
	case signal.Target == wire.Everyone:
		signalEveryone(signal.Number)
	case signal.Target == wire.Group && unix.Kill(-program.pid, signal.Number) == nil:
	default:
		_ = unix.Kill(program.pid, signal.Number)
	}
}

// abandon ends everything, with nobody left to report to.
func (r *room) abandon() {
	if r.Bare {
		endEveryone()
		RemoveScratch(r.BareStage)
	}
	os.Exit(125)
}

// signalEveryone signals every process in the room.
func signalEveryone(signal unix.Signal) {
	if os.Getpid() == 1 {
		_ = unix.Kill(-1, signal)
	} else {
		signalDescendants(signal)
	}
}

// endEveryone kills and reaps every process, and counts them.
func endEveryone() (count int) {
	// Killing walks every process on the host, so look first whether any is left.
	for flags := unix.WNOHANG; ; {
		switch pid, err := unix.Wait4(-1, nil, unix.WALL|flags, nil); {
		case err == unix.EINTR:
		case err != nil:
			return count
		case pid != 0:
			count++
		case os.Getpid() == 1:
			signalEveryone(unix.SIGKILL)
			flags = 0
		default: // a fork may slip past, so go round again
			signalEveryone(unix.SIGKILL)
			time.Sleep(time.Millisecond)
		}
	}
}
