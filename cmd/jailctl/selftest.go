package main

import (
	"context"
	"os/signal"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/selftest"
	"github.com/jail/jail/nsjail"
)

func selftestCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print the checks as JSON")
	return func(policy nsjail.Policy) error {
		ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
		defer stop()
		checked, err := selftest.Run(ctx, policy)
		if err != nil {
			return err
		}
		return printVerdict(checked, checked.OK, *asJSON)
	}
}
