package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jail/jail/nsjail"
)

// startGrace is how long a signal waits for a program to take it. A slow
// start, such as a large copy, must not go on to run the program regardless.
const startGrace = 500 * time.Millisecond

const exitSignal = 128

// runForwardingSignals runs cmd and passes on the signals that jail gets.
// Once the program is gone, a signal that would end it calls giveUp instead,
// for jail may still be waiting on a reader that does not read.
func runForwardingSignals(cmd *nsjail.Cmd, giveUp func()) *nsjail.Result {
	signals := make(chan os.Signal, 16)
	started := make(chan struct{})
	// Catching signals takes a while, so it goes on beside the start. One that
	// comes sooner ends jail, and the sandbox with it.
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
			ends := number != syscall.SIGWINCH && number != syscall.SIGTSTP
			if ends {
				select {
				case <-started:
				case <-time.After(startGrace):
					os.Exit(exitSignal + int(number.(syscall.Signal))) // which ends the sandbox
				}
			}
			if <-started; cmd.Signal(number) != nil && ends {
				giveUp()
			}
		}
	}()
	_ = cmd.Start() // the result has the error
	close(started)
	result, _ := cmd.Wait()
	return result
}
