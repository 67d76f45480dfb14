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
		for {
			socket := []unix.PollFd{{Fd: SocketFD, Events: unix.POLLIN}}
			if n, _ := unix.Poll(socket, int(diskPoll.Milliseconds())); n > 0 {
				program.obey(supervisor)
			} else if r.diskFull() {
				diskFull.Store(true)
			}
			if program.Timeout > 0 && time.Since(began) > program.Timeout && !timedOut.Swap(true) {
				r.signalEveryone(unix.SIGKILL)
			}
		}
	}()

	exited := new(wire.Exited)
	for {
		pid, err := unix.Wait4(-1, &exited.Status, unix.WALL|unix.WUNTRACED, nil)
		if err == unix.EINTR || (err == nil && pid != program.pid) {
			continue
		}
		if err != nil || !exited.Status.Stopped() {
			break
		}
		_ = supervisor.Send(&wire.Report{Stopped: true})
	}
	exited.DiskFull, exited.TimedOut = diskFull.Load() || r.diskFull(), timedOut.Load()
	exited.Stragglers = r.endEveryone()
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
func (l *launch) obey(supervisor *wire.Conn) {
	var request wire.Request
	if err := supervisor.Receive(&request); err != nil || request.Signal == nil {
		l.terminal.restoreOuter()
		os.Exit(125)
	}
	target := [...]int{wire.Program: l.pid, wire.Group: -l.pid, wire.Everyone: -1}[request.Signal.Target]
	if unix.Kill(target, request.Signal.Number) == unix.ESRCH && request.Signal.Target == wire.Group {
		_ = unix.Kill(l.pid, request.Signal.Number) // it has left its group
	}
}

func (r *room) signalEveryone(signal unix.Signal) { _ = unix.Kill(-1, signal) }

// endEveryone kills and reaps every process, and counts them.
func (r *room) endEveryone() (count int) {
	// kill(-1) walks every process on the host, so skip it if none is left.
	for flags := unix.WNOHANG; ; {
		switch pid, err := unix.Wait4(-1, nil, unix.WALL|flags, nil); {
		case err == unix.EINTR:
		case err != nil:
			return count
		case pid == 0:
			r.signalEveryone(unix.SIGKILL)
			flags = 0
		default:
			count++
		}
	}
}
