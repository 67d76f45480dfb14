package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/rootfs/script"
)

// startGrace is how long a signal waits for the program to start. After that
// jail exits, so that a slow start, such as a large copy, can be interrupted.
const startGrace = 500 * time.Millisecond

// runForwardingSignals runs cmd and passes on the signals that jail gets, but for those that it ignores, as under nohup.
// Once the program has exited, a terminating signal calls cancel instead,
// because jail may still be copying output to a reader that has stalled.
func runForwardingSignals(cmd *nsjail.Cmd, cancel func()) (*nsjail.Result, error) {
	signals, err := script.Notify(unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGTSTP, unix.SIGWINCH, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM)
	if err != nil {
		return nil, err
	}
	started := make(chan struct{})
	go func() {
		for next := make([]byte, 1); ; {
			if _, err := signals.Read(next); err != nil {
				return
			}
			number := unix.Signal(next[0])
			terminates := number != unix.SIGWINCH && number != unix.SIGTSTP
			if terminates {
				select {
				case <-started:
				case <-time.After(startGrace):
					os.Exit(exitSignal + int(number)) // which ends the sandbox
				}
			}
			<-started
			if cmd.Signal(number) != nil && terminates {
				cancel()
			}
		}
	}()
	_ = cmd.Start() // the result has the error
	close(started)
	result, _ := cmd.Wait()
	return result, nil
}
