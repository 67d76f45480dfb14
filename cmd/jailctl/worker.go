package main

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/jail/jail/cmd/internal/batch"
	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/queue"
)

func init() {
	commands["worker"] = command{"--nats URL [-j N] [jail flags]", "Run the jobs that batch --nats submits.", runWorker}
}

func runWorker(args []string) error {
	set := flags.NewSet("jailctl worker")
	parallel := set.IntP("jobs", "j", runtime.GOMAXPROCS(0), "run `N` jobs at once")
	var remote queue.Options
	remote.AddFlags(set.FlagSet)
	policy, err := parsePolicy("worker", set, args)
	if err != nil {
		return err
	}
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
