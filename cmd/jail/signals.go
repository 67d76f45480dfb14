package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jail/jail/nsjail"
)

// startGrace is how long a signal waits for the program to start. After that
// jail exits, so that a slow start, such as a large copy, can be interrupted.
const startGrace = 500 * time.Millisecond

// runForwardingSignals runs cmd and passes on the signals that jail gets.
// Once the program has exited, a terminating signal calls cancel instead,
// because jail may still be copying output to a reader that has stalled.
func runForwardingSignals(cmd *nsjail.Cmd, cancel func()) *nsjail.Result {
	signals := make(chan os.Signal, 16)
	started := make(chan struct{})
	// Installing the handlers is slow, so it runs beside the start. A signal
	// that comes before its handler kills jail, and the sandbox with it.
	go func() {
		for _, number := range []os.Signal{
			syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGTSTP,
			syscall.SIGWINCH, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM,
		} {
			if !signal.Ignored(number) { // as under nohup
				signal.Notify(signals, number)
			}
		}
		for number := range signals {
			terminates := number != syscall.SIGWINCH && number != syscall.SIGTSTP
			if terminates {
				select {
				case <-started:
				case <-time.After(startGrace):
					os.Exit(exitSignal + int(number.(syscall.Signal))) // which ends the sandbox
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
	return result
}
