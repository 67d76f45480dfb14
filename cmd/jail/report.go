package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

func (o *options) printPlan(cmd *nsjail.Cmd) error {
	plan, err := cmd.Plan()
	for line := range strings.Lines(plan) {
		fmt.Println(report.Printable(strings.TrimSuffix(line, "\n")))
	}
	if err == nil && o.resultPath != "" && len(cmd.Policy.Writable) > 0 {
		fmt.Println("The file " + report.Printable(o.resultPath) + " is made for the result, and mounted read-only wherever a writable share shows it.")
	}
	return err
}

// refuse reports why nothing will run, and returns the exit status.
func (o *options) refuse(set *flags.Set, err error) int {
	if o.plan { // a plan is no run, so it never becomes the last
		return o.report(nsjail.Refusal(err), time.Time{})
	}
	return o.report(set.Refuse(err), time.Time{})
}

// reportRun reports the result of a run, within its time limit, and returns the exit status.
func (o *options) reportRun(result *nsjail.Result, traced bool, began time.Time) int {
	defer shareInterrupt(result)
	if traced && result.ExitCode == 0 && !o.json { // a failure lists them anyway
		for _, line := range report.Denials(result) {
			say(line)
		}
	}
	var deadline time.Time
	if limit := result.Limits.TimeoutMS; limit > 0 {
		deadline = began.Add(report.Duration(limit))
	}
	return o.report(result, deadline)
}

// report sends a result wherever it was asked for, and returns the exit status.
func (o *options) report(result *nsjail.Result, deadline time.Time) int {
	if !o.json || result.Status == nsjail.StatusError {
		for _, line := range report.Lines(result) {
			say(line)
		}
	}
	written := make(chan error, 1)
	deliver := func() {
		err := o.resultFile.write(result)
		if o.json {
			err = errors.Join(err, report.JSON(os.Stdout, result))
		}
		written <- err
	}
	if o.json || o.resultFile != nil && o.resultFile.path == "" {
		output.do(deliver) // it may be a pipe
	} else {
		deliver()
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
