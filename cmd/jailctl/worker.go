package main

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/jail/jail/cmd/internal/batch"
	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/queue"
	"github.com/jail/jail/nsjail"
)

func workerCommand(set *flags.Set) action {
	parallel := set.IntP("jobs", "j", runtime.GOMAXPROCS(0), "run `N` jobs at once")
	var remote queue.Options
	remote.AddFlags(set.FlagSet)
	return func(policy nsjail.Policy) error {
		if remote.URL == "" || set.NArg() > 0 {
			return errors.New("a worker takes its jobs from a server; write jailctl worker --nats URL")
		}
		if err := checkParallel(*parallel); err != nil {
			return err
		}
		machine, err := batch.NewMachine(policy, say)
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
