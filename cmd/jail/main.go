// Command jail runs one command in a disposable sandbox.
package main

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/rootfs/script"
)

func main() {
	nsjail.Init()
	growStack(len(os.Args) % 2)
	os.Exit(run(os.Args[1:]))
}

// growStack gives the goroutine all the stack that a run needs. The runtime would
// double it twice in deep calls, and read the tables of every frame each time.
//
//go:noinline
func growStack(index int) byte {
	var frame [20 << 10]byte
	return frame[index]
}

func run(args []string) int {
	var o options
	set := flags.NewSet("jail")
	set.BoolVar(&o.json, "json", false, "")
	set.StringVar(&o.resultPath, "result", "", "")
	set.BoolVar(&o.plan, "plan", false, "")
	set.BoolVarP(&o.help, "help", "h", false, "")
	set.BoolVar(&o.helpAll, "help-all", false, "")
	set.BoolVar(&o.version, "version", false, "")
	policy, err := set.Parse(args)

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	words := set.Args()
	if len(words) == 0 {
		words = []string{"COMMAND"}
	}
	cmd := nsjail.CommandContext(ctx, words[0], words[1:]...)
	cmd.Policy, cmd.Stdin, cmd.Warn, cmd.HostHints = policy, os.Stdin, say, true
	if !o.json {
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	}
	began := time.Now()
	if err != nil || set.NArg() == 0 || o != (options{}) {
		if status, done := o.beforeRun(set, cmd, err); done {
			return status
		}
	}

	result, err := runForwardingSignals(cmd, cancel)
	if err != nil {
		return o.report(set.Refuse(err), time.Time{})
	}
	succeeded := result.Status == nsjail.StatusExited && result.ExitCode == 0 && len(result.LimitsHit) == 0
	if succeeded && !o.json && o.resultFile == nil && !policy.Trace && !output.stalled.Load() {
		return 0 // there is nothing to say, and no message to wait for
	}
	return o.reportRun(result, policy.Trace, began)
}

// runForwardingSignals runs cmd and passes on the signals that jail gets, but for those that it ignores, as under nohup.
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
			forward(cmd, unix.Signal(next[0]), started, cancel)
		}
	}()
	_ = cmd.Start() // the result has the error
	close(started)
	result, _ := cmd.Wait()
	return result, nil
}
