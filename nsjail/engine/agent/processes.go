package agent

import (
	"math"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// ignoreSignals keeps the runtime from ending or stopping us. gVisor lets a program aim any signal at any
// process by F_SETSIG, and a sole program can make us its terminal's foreground. A real fault still ends us.
func ignoreSignals() {
	for number := unix.Signal(1); number <= script.LastSignal; number++ {
		// The first would have the kernel reap for us, and the runtime preempts by the second.
		if number != unix.SIGCHLD && number != unix.SIGURG {
			script.SwapAction(number, &script.Ignore)
		}
	}
}

// markLimit is the resource whose hard limit is a command's mark.
const markLimit = unix.RLIMIT_RSS

// marked lists the processes with a mark. wire.AnyMark finds every program's, since none can lift its limit.
// found also counts one that went as it was looked at, since it may have forked first.
func marked(mark uint64) (pids []int, found bool) {
	names, _ := new(procfs.Reader).Numbers(".", math.MaxInt)
	for _, name := range names {
		pid, _ := strconv.Atoi(name)
		var limit unix.Rlimit
		if err := unix.Prlimit(pid, markLimit, nil, &limit); err != nil {
			found = found || err == unix.ESRCH
		} else if limit.Max != unix.RLIM_INFINITY && (limit.Max == mark || mark == wire.AnyMark) {
			pids, found = append(pids, pid), true
		}
	}
	return pids, found
}

func signalMarked(mark uint64, signal unix.Signal) (found bool) {
	pids, found := marked(mark)
	for _, pid := range pids {
		_ = unix.Kill(pid, signal)
	}
	return found
}

// listWrites is [procfs.StopAndListWrites], if the engine asked for that.
func (a *agent) listWrites(mark uint64, appending bool) []string {
	if !a.ListWrites {
		return nil
	}
	return procfs.StopAndListWrites(func() []int {
		pids, _ := marked(mark)
		return pids
	}, appending)
}

// killMarked reports whether the processes were gone in time.
func killMarked(mark uint64) bool {
	const killTimeout = 3 * time.Second
	for began := time.Now(); time.Since(began) < killTimeout; time.Sleep(time.Millisecond) {
		if !signalMarked(mark, unix.SIGKILL) {
			return true
		}
	}
	return false
}

// reap collects every child, and tells each command of its program's stops and end.
func (a *agent) reap() {
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL|unix.WUNTRACED, &usage)
		if err == unix.ECHILD {
			<-a.forked
		}
		a.mutex.Lock()
		switch c := a.running[pid]; {
		case c == nil:
		case status.Stopped():
			notify(c.stopped)
		default:
			delete(a.running, pid)
			c.ended <- wire.EngineReport{Ended: true, Status: status, PeakBytes: usage.Maxrss << 10}
		}
		a.mutex.Unlock()
	}
}

// notify does not wait: a channel that is full has been told already.
func notify(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
