package procfs

import (
	"bytes"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// These bound the search for open files, which delays a kill.
const (
	stopTimeout   = 50 * time.Millisecond
	searchTimeout = 500 * time.Millisecond
)

// StopAndListWrites stops processes that are about to be killed, and lists the
// files that they may leave half written. One that is only appended to keeps
// what it had, and counts only with appending. The working folder must be /proc.
//
// This guards against accidents. A program that hides a file from it gains
// nothing, since it could have written any content.
func StopAndListWrites(list func() []int, appending bool) (paths []string) {
	var proc Reader
	began := time.Now()
	for pid := range stopAll(&proc, list) {
		process := strconv.Itoa(pid)
		// gVisor's kernel holds what the program has open. Its file server closes files only in batches.
		if bytes.HasPrefix(proc.Read(process+"/cmdline"), []byte("runsc-gofer\x00")) {
			continue
		}
		fds, _ := proc.Numbers(process+"/fd", math.MaxInt)
		for _, fd := range fds {
			if time.Since(began) > searchTimeout {
				return paths
			}
			flags := Number(proc.Read(process+"/fdinfo/"+fd), "flags:", 8)
			if flags&unix.O_ACCMODE == unix.O_RDONLY || flags&unix.O_APPEND != 0 && !appending {
				continue
			}
			if name, _ := os.Readlink(process + "/fd/" + fd); path.IsAbs(name) {
				paths = append(paths, name)
			}
		}
	}
	return paths
}

// stopAll lists the processes until none is new, since one may fork before it stops.
func stopAll(proc *Reader, list func() []int) (stopped map[int]bool) {
	stopped = map[int]bool{}
	for began, last := time.Now(), false; !last; {
		last = time.Since(began) > stopTimeout
		pids := slices.DeleteFunc(list(), func(pid int) bool { return stopped[pid] })
		if len(pids) == 0 {
			break
		}
		for _, pid := range pids {
			stopped[pid] = true
			_ = unix.Kill(pid, unix.SIGSTOP)
		}
		for _, pid := range pids {
			// One that is still in a call may yet open a file.
			for time.Since(began) < stopTimeout && proc.IsBusy(strconv.Itoa(pid)) {
				time.Sleep(100 * time.Microsecond)
			}
		}
	}
	return stopped
}
