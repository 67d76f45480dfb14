package pid1

import (
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/seccomp"
)

// processes lists all in the sandbox but PID 1.
func processes() []int {
	if os.Getpid() != 1 {
		return procfs.Descendants(os.Getpid())
	}
	return slices.DeleteFunc(numbersIn("/proc"), func(pid int) bool { return pid == 1 })
}

// numbersIn lists the names in a folder of /proc that are numbers.
func numbersIn(folder string) (numbers []int) {
	names, _ := new(procfs.Reader).Numbers(folder, math.MaxInt)
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// signalEveryone signals every process in the sandbox.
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

// useUpIDs forks until the next pid is the first that the program may have.
func useUpIDs() (err error) {
	for pid := 0; pid < seccomp.InitIDs-1; {
		var child fork.Checklist
		child.Exit()
		if pid, err = child.Start(0); err != nil {
			return err
		}
		fork.Reap(pid)
	}
	return nil
}
