package main

import (
	"errors"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/review"
	"github.com/jail/jail/nsjail"
)

func discardCommand(set *flags.Set) action {
	return func(nsjail.Policy) error {
		if set.NArg() == 0 {
			return errors.New("discard needs a run's ID, or last; see jailctl diff --list")
		}
		for _, id := range set.Args() {
			if err := review.Discard(id); err != nil {
				return err
			}
		}
		return nil
	}
}
