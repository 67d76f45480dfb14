package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

var stopSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}

// untilSignalled returns a context whose cause, after a signal to stop, is the
// exit status. A second signal has its usual effect.
func untilSignalled() (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	for _, number := range stopSignals {
		if !signal.Ignored(number) { // as under nohup
			signal.Notify(signals, number)
		}
	}
	// A closed stdout becomes an error, so that the sandboxes are still cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		select {
		case got := <-signals:
			cancel(exitStatus(128 + got.(syscall.Signal)))
		case <-ctx.Done():
		}
		signal.Stop(signals)
	}()
	return ctx, func() { cancel(nil) }
}
