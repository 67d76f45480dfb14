// Command jailctl is everything about jail that is not running one command.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

// exitStatus is an error that only sets the exit status: the command has said why.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprint("exit status ", int(e)) }

// exitFailed is for bad usage and failures, as it is for jail. 1 is left for
// a command whose answer is no.
const exitFailed = 125

func main() {
	nsjail.Init()
	err := dispatch(os.Args[1:])
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	} else if err != nil {
		say(err.Error())
		os.Exit(exitFailed)
	}
}

func say(message string) { report.Say("jailctl", message) }

func sayEach(messages []string) {
	for _, message := range messages {
		say(message)
	}
}

// tryEach reports each failure at once, and goes on to the next name.
func tryEach(names []string, act func(string) error) (failed error) {
	for _, name := range names {
		if err := act(name); err != nil {
			say(err.Error())
			failed = exitStatus(exitFailed)
		}
	}
	return failed
}

func dispatch(args []string) error {
	if len(args) == 0 {
		printHelp(os.Stderr)
		return exitStatus(exitFailed)
	}
	switch name := args[0]; {
	case name == "help" && len(args) > 1:
		return dispatch([]string{args[1], "--help"})
	case name == "help", name == "--help", name == "-h":
		printHelp(os.Stdout)
	case name == "--version":
		fmt.Println("jailctl", nsjail.Version)
	case name == "internal" && len(args) >= 3:
		if args[1] != nsjail.Version || jobs[args[2]] == nil {
			return fmt.Errorf("jailctl is version %s but its caller is %s; install both from one release", nsjail.Version, args[1])
		}
		return jobs[args[2]](args[3:])
	default:
		return runCommand(name, args[1:])
	}
	return nil
}

var stopSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}

func interruptible() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), stopSignals...)
}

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
