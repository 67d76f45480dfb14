// Command jail runs one command in a disposable sandbox.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

const (
	exitTime    = 124
	exitRefused = 125
)

func main() {
	nsjail.Init()
	os.Exit(run(os.Args[1:]))
}

// options are the flags that say how to report, and not what to allow.
type options struct {
	json, plan, help, helpAll, version bool
	resultPath                         string
}

var output writes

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
		fmt.Print(help(o.helpAll))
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
		if err = printPlan(cmd); err == nil {
			if o.resultPath != "" && len(policy.Writable) > 0 {
				fmt.Println("The file " + report.Printable(o.resultPath) + " is made for the result, and mounted read-only wherever a writable share shows it.")
			}
			return 0
		}
	}

	began := time.Now()
	resultFile, fileErr := openResult(o.resultPath, policy, err == nil && policy.Session == "")
	if err = errors.Join(err, fileErr); err != nil && o.plan {
		return o.conclude(nsjail.Refusal(err), resultFile, time.Time{})
	} else if err != nil {
		return o.conclude(set.Refuse(err), resultFile, time.Time{})
	}
	if resultFile != nil {
		protect(&cmd.Policy, resultFile.file)
	}
	if o.json {
		protect(&cmd.Policy, os.Stdout)
	}
	result := runForwardingSignals(cmd, cancel)
	if policy.Trace && result.ExitCode == 0 && !o.json { // a failure lists them anyway
		for _, line := range report.Denials(result) {
			say(line)
		}
	}
	defer shareInterrupt(result)
	var deadline time.Time
	if limit := result.Limits.TimeoutMS; limit > 0 {
		deadline = began.Add(time.Duration(limit * float64(time.Millisecond)))
	}
	return o.conclude(result, resultFile, deadline)
}

func printPlan(cmd *nsjail.Cmd) error {
	plan, err := cmd.Plan()
	for line := range strings.Lines(plan) {
		fmt.Println(report.Printable(strings.TrimSuffix(line, "\n")))
	}
	return err
}

// conclude reports a result wherever it was asked for, and returns the exit status.
func (o options) conclude(result *nsjail.Result, file *resultFile, deadline time.Time) int {
	if !o.json || result.Status == nsjail.StatusError {
		for _, line := range report.Lines(result) {
			say(line)
		}
	}
	if file == nil && !o.json {
		output.finish(deadline)
		return result.ExitCode
	}
	written := make(chan error, 1)
	deliver := func() {
		err := file.write(result)
		if o.json {
			err = errors.Join(err, report.JSON(os.Stdout, result))
		}
		written <- err
	}
	if file != nil && file.path != "" && !o.json {
		deliver() // a regular file has no reader to wait for
	} else {
		output.do(deliver)
	}
	output.finish(deadline)
	select {
	case err := <-written:
		if err == nil {
			return result.ExitCode
		}
		say("write the result: " + err.Error())
		return exitRefused
	default:
		say("nobody read the result within the time limit")
		return exitTime
	}
}

func say(message string) { output.do(func() { report.Say("jail", message) }) }
