package main

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/jail/jail/cmd/internal/batch"
	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/queue"
	"github.com/jail/jail/nsjail"
)

func batchCommand(set *flags.Set) action {
	const queuedJobs = 512
	set.SetInterspersed(true)
	parallel := set.IntP("jobs", "j", 0, fmt.Sprintf("run `N` jobs at once (one for each CPU; with --nats, %d queued or running)", queuedJobs))
	resume := set.String("resume", "", "skip the jobs in this file of `RESULTS`, and append the rest to it")
	set.Bool("json", true, "results are always JSON")
	roots := rootsFlag(set)
	var remote queue.Options
	remote.AddFlags(set.FlagSet)
	return func(policy nsjail.Policy) error {
		if !set.Changed("jobs") {
			*parallel = runtime.GOMAXPROCS(0)
			if remote.URL != "" {
				*parallel = queuedJobs
			}
		}
		if err := errors.Join(checkParallel(*parallel), roots.Check(), checkQueueFlags(set.FlagSet, remote)); err != nil {
			return err
		}
		input, err := openJobs(set.Args())
		if err != nil {
			return err
		}
		ctx, stop := untilSignalled()
		defer stop()

		b := &batch.Batch{Input: input, Output: os.Stdout, Progress: batch.NewProgress(input)}
		if remote.URL == "" {
			machine, err := batch.NewMachine(policy, *roots, b.Progress.Say)
			if err != nil {
				return err
			}
			b.Runner = machine.Runner(*parallel)
		} else {
			limits, err := onlyLimits(policy)
			if err != nil {
				return err
			}
			q, err := remote.Connect(ctx, b.Progress.Say)
			if err != nil {
				return err
			}
			defer q.Close()
			b.Runner, b.Roots = q.Runner(*parallel, limits, policy.Truncate), *roots
		}
		if *resume != "" {
			if b.Output, b.Finished, err = batch.Resume(*resume); err != nil {
				return err
			}
		}
		err = b.Run(ctx)
		failed := b.Progress.Finish()
		if b.Finished != nil && b.Finished.Errors > 0 {
			failed += b.Finished.Errors
			say(fmt.Sprintf("%d earlier results in %s are errors; delete those lines to run their jobs again", b.Finished.Errors, *resume))
		}
		if err == nil && failed > 0 {
			return exitStatus(1)
		}
		if errors.Is(err, syscall.EPIPE) {
			return exitStatus(128 + syscall.SIGPIPE)
		}
		return err
	}
}

func rootsFlag(set *flags.Set) *batch.Roots {
	return (*batch.Roots)(set.StringArray("allow-root", nil, "let a job name an image, snapshot or kept run that matches `GLOB`"))
}

func checkParallel(parallel int) error {
	const maxParallelJobs = 4096
	if parallel < 1 || parallel > maxParallelJobs {
		return fmt.Errorf("-j is %d but must be from 1 to %d", parallel, maxParallelJobs)
	}
	return nil
}

// checkQueueFlags keeps jobs that were intended for other machines from running on this one.
func checkQueueFlags(set *pflag.FlagSet, remote queue.Options) (err error) {
	set.Visit(func(flag *pflag.Flag) {
		if strings.HasPrefix(flag.Name, "nats") && remote.URL == "" {
			err = fmt.Errorf("--%s needs a server; give --nats URL", flag.Name)
		}
	})
	return err
}

func openJobs(names []string) (*os.File, error) {
	switch {
	case len(names) > 1:
		return nil, errors.New("batch reads one file; join several with cat FILE... | jailctl batch")
	case len(names) == 0 || names[0] == "-":
		return os.Stdin, nil
	}
	return os.Open(names[0])
}

// onlyLimits returns a policy's limits, and refuses one that says anything else but Truncate.
func onlyLimits(p nsjail.Policy) (batch.Limits, error) {
	limits := batch.Limits{Memory: p.Memory, CPUs: p.CPUs, Pids: p.Pids, Disk: p.Disk, Timeout: p.Timeout, CPUTime: p.CPUTime, MaxOutput: p.MaxOutput}
	p.Memory, p.CPUs, p.Pids, p.Disk, p.Timeout, p.CPUTime, p.MaxOutput = 0, 0, 0, 0, 0, 0, 0
	p.Truncate = false
	p.Protect = nil // the policy file, which no worker can reach
	if !reflect.ValueOf(p).IsZero() {
		return limits, errors.New("with --nats the workers' flags are the policy, and batch can only lower limits or add --truncate; give the other flags to jailctl worker")
	}
	return limits, nil
}

func workerCommand(set *flags.Set) action {
	parallel := set.IntP("jobs", "j", runtime.GOMAXPROCS(0), "run `N` jobs at once")
	roots := rootsFlag(set)
	var remote queue.Options
	remote.AddFlags(set.FlagSet)
	return func(policy nsjail.Policy) error {
		if remote.URL == "" || set.NArg() > 0 {
			return errors.New("a worker takes its jobs from a server; write jailctl worker --nats URL")
		}
		if err := errors.Join(checkParallel(*parallel), roots.Check()); err != nil {
			return err
		}
		machine, err := batch.NewMachine(policy, *roots, say)
		if err != nil {
			return err
		}
		ctx, stop := untilSignalled()
		defer stop()
		q, err := remote.Connect(ctx, say)
		if err != nil {
			return err
		}
		defer q.Close()
		say(fmt.Sprintf("ready for jobs, %d at once", *parallel))
		return q.Work(ctx, machine, *parallel)
	}
}
