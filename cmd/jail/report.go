package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/manual"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/rootfs/script"
)

const (
	exitTime    = 124
	exitRefused = 125
	exitSignal  = 128 // plus the signal's number
)

// options are the flags that say how to report, and not what to allow.
type options struct {
	json, plan, help, helpAll, version bool
	resultPath                         string
	// resultFile is resultPath once it is open.
	resultFile *resultFile
}

// beforeRun acts on the options, and refuses a command line that has no command or gave err.
// done says that there is to be no run.
func (o *options) beforeRun(set *flags.Set, cmd *nsjail.Cmd, err error) (status int, done bool) {
	switch {
	case o.help, o.helpAll:
		fmt.Print(manual.JailHelp(o.helpAll))
		return 0, true
	case o.version:
		fmt.Println("jail", nsjail.Version)
		return 0, true
	case err == nil && set.NArg() == 0 && !o.plan:
		err = errors.New("no command to run; write jail [flags] COMMAND [ARG...], or see jail --help")
	}
	if o.plan && err == nil {
		if err = o.printPlan(cmd); err == nil {
			return 0, true
		}
	}
	if o.resultPath != "" {
		var fileErr error
		o.resultFile, fileErr = openResult(o.resultPath, cmd.Policy, err == nil && cmd.Policy.Session == "")
		err = errors.Join(err, fileErr)
	}
	if err != nil && o.plan { // a plan is no run, so it never becomes the last
		return o.report(nsjail.Refusal(err), time.Time{}), true
	} else if err != nil {
		return o.report(set.Refuse(err), time.Time{}), true
	}
	if o.resultFile != nil {
		protect(&cmd.Policy, o.resultFile.file)
	}
	if o.json {
		protect(&cmd.Policy, os.Stdout)
	}
	return 0, false
}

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

// shareInterrupt makes jail die of SIGINT if the program did, in the foreground
// of a shell's terminal. The shell reports 130 either way, but gives up its
// loop or script only for a command that died of the signal.
func shareInterrupt(result *nsjail.Result) {
	if result.Status != nsjail.StatusSignaled || result.Signal != "SIGINT" {
		return
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return
	}
	defer terminal.Close()
	foreground, _ := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	if session, _ := unix.Getsid(0); int(foreground) == unix.Getpgrp() && session != os.Getpid() && script.SwapAction(unix.SIGINT, nil)[0] != script.Ignore[0] {
		script.SwapAction(unix.SIGINT, new(script.Sigaction))
		runtime.LockOSThread()
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGINT)
	}
}

// stallTimeout is how long a write may take before jail goes on without it.
const stallTimeout = time.Second

// output writes jail's own messages and results.
var output writes

func say(message string) { output.do(func() { report.Say("jail", message) }) }

// writes keeps a full pipe from blocking jail past the time limit. jail shares
// its streams with the program, which may have filled one that nobody reads.
type writes struct {
	unfinished sync.WaitGroup
	stalled    atomic.Bool
}

// do waits for a write, unless it or an earlier one has stalled. Messages then keep no order.
func (w *writes) do(write func()) {
	done := make(chan struct{})
	w.unfinished.Go(func() {
		write()
		close(done)
	})
	if w.stalled.Load() {
		return
	}
	select {
	case <-done:
	case <-time.After(stallTimeout):
		w.stalled.Store(true)
	}
}

// finish waits for the stalled writes until deadline, or for ever if that is zero.
func (w *writes) finish(deadline time.Time) {
	if !w.stalled.Load() {
		return
	}
	done := make(chan struct{})
	go func() {
		w.unfinished.Wait()
		close(done)
	}()
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(max(time.Until(deadline), stallTimeout))
	}
	select {
	case <-done:
	case <-expired:
	}
}
