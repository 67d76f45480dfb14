package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
)

// startGrace is how long a signal waits for the program to start. After that
// jail exits, so that a slow start, such as a large copy, can be interrupted.
const startGrace = 500 * time.Millisecond

// forward passes a signal on, once started is closed. If the program has exited, a terminating
// signal calls cancel instead, because jail may still be copying output to a reader that has stalled.
func forward(cmd *nsjail.Cmd, number unix.Signal, started <-chan struct{}, cancel func()) {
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
