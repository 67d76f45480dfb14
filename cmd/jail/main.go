// Command jail runs one command in a disposable sandbox.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/manual"
	"github.com/jail/jail/nsjail"
)

const (
	exitTime    = 124
	exitRefused = 125
	exitSignal  = 128 // plus the signal's number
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

// options are the flags that say how to report, and not what to allow.
type options struct {
	json, plan, help, helpAll, version bool
	resultPath                         string
	// resultFile is resultPath once it is open.
	resultFile *resultFile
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
	switch {
	case o.help, o.helpAll:
		fmt.Print(manual.JailHelp(o.helpAll))
		return 0
	case o.version:
		fmt.Println("jail", nsjail.Version)
		return 0
	case err == nil && set.NArg() == 0 && !o.plan:
		err = errors.New("no command to run; write jail [flags] COMMAND [ARG...], or see jail --help")
	}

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
	if o.plan && err == nil {
		if err = o.printPlan(cmd); err == nil {
			return 0
		}
	}

	began := time.Now()
	if o.resultPath != "" {
		var fileErr error
		o.resultFile, fileErr = openResult(o.resultPath, policy, err == nil && policy.Session == "")
		err = errors.Join(err, fileErr)
	}
	if err != nil && o.plan { // a plan is no run, so it never becomes the last
		return o.report(nsjail.Refusal(err), time.Time{})
	} else if err != nil {
		return o.report(set.Refuse(err), time.Time{})
	}
	if o.resultFile != nil {
		protect(&cmd.Policy, o.resultFile.file)
	}
	if o.json {
		protect(&cmd.Policy, os.Stdout)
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
