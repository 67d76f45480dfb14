package harness

import (
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
)

// catchIgnoredSignals gives every command the default action for each signal, however the tests
// were started. nohup ignores SIGHUP, and a script's background job SIGINT and SIGQUIT. execve(2)
// keeps a signal ignored but resets one that is caught, and this program discards what it catches.
func catchIgnoredSignals() error {
	ignored, err := strconv.ParseUint(strings.Join(Process{Pid: os.Getpid()}.Status("SigIgn"), ""), 16, 64)
	if err != nil {
		return err
	}
	for sig := syscall.SIGHUP; sig <= syscall.SIGSYS; sig++ {
		if ignored&(1<<(sig-1)) != 0 {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	return nil
}
