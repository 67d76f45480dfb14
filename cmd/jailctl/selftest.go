package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/selftest"
)

func init() {
	commands["selftest"] = command{"[--json] [jail flags]", "Prove each layer against canaries; exit 0 only if all hold.", runSelftest}
	jobs["probe"] = selftest.Probe
}

func runSelftest(args []string) error {
	set := flags.NewSet("jailctl selftest")
	asJSON := set.Bool("json", false, "print the checks as JSON")
	policy, err := parsePolicy("selftest", set, args)
	if err != nil {
		return err
	} else if set.NArg() > 0 {
		return errors.New("selftest runs no command of yours; give it only flags")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	checked, err := selftest.Run(ctx, policy)
	if err != nil {
		return err
	}
	return printVerdict(checked, checked.OK, *asJSON)
}
