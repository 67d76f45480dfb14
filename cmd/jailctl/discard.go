package main

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/jail/jail/cmd/internal/review"
)

func init() {
	commands["discard"] = command{"ID...", "Drop the changes that a run kept", discardKept}
}

func discardKept(args []string) error {
	set := pflag.NewFlagSet("discard", pflag.ContinueOnError)
	if err := parse("discard", set, args); err != nil {
		return err
	} else if set.NArg() == 0 {
		return errors.New("discard needs a run's ID, or last; see jailctl diff --list")
	}
	for _, id := range set.Args() {
		if err := review.Discard(id); err != nil {
			return err
		}
	}
	return nil
}
