package pid1

import (
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/procfs"
)

// processes lists all in the sandbox but PID 1.
func processes() (pids []int) {
	if os.Getpid() != 1 {
		return procfs.Descendants(os.Getpid())
	}
	names, _ := new(procfs.Reader).Numbers(".", math.MaxInt)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil && pid != 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func signalEveryone(signal unix.Signal) {
	if os.Getpid() == 1 {
		_ = unix.Kill(-1, signal)
	} else {
		signalDescendants(signal)
	}
}

// killEveryone kills and reaps every process, and counts them.
func killEveryone() (count int) {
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

// signalDescendants signals through pidfds, since a listed pid may pass to a host
// process before the signal is sent. A fork that slips past is met in the next round.
func signalDescendants(signal unix.Signal) {
	for batch := range slices.Chunk(processes(), 128) {
		pidfds := map[int]int{}
		for _, pid := range batch {
			if fd, err := unix.PidfdOpen(pid, 0); err == nil {
				pidfds[pid] = fd
			}
		}
		// One that is still listed, now that its pidfd is open, is the sandbox's.
		for _, pid := range processes() {
			if fd, found := pidfds[pid]; found {
				_ = unix.PidfdSendSignal(fd, signal, nil, 0)
			}
		}
		for _, fd := range pidfds {
			unix.Close(fd)
		}
	}
	// Nothing else reaps our own children, ended or not, so each holds its group's
	// id in place. A signal to a whole group cannot be outrun by a fork.
	for _, pid := range procfs.Children(os.Getpid()) {
		if group, err := unix.Getpgid(pid); err == nil && group > 1 && group != unix.Getpgrp() {
			_ = unix.Kill(-group, signal)
		}
	}
}
