package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/jail/jail/nsjail"
)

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
		<-started
		for number := range signals {
			if cmd.Signal(number) != nil && number != syscall.SIGWINCH && number != syscall.SIGTSTP {
				giveUp()
			}
		}
	}()
	_ = cmd.Start() // the result has the error
	close(started)
	result, _ := cmd.Wait()
	return result
}
