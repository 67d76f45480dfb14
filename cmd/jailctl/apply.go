package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/review"
	"github.com/jail/jail/nsjail"
)

func applyCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "say what was applied, held back or in conflict as JSON")
	return func(nsjail.Policy) error {
		if set.NArg() == 0 {
			return errors.New("apply needs a run's ID, or last; see jailctl diff --list")
		}
		kept, err := review.Open(set.Arg(0), true)
		if err != nil {
			return err
		}
		defer kept.Close()
		ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
		defer stop()
		outcome, err := kept.Apply(ctx, set.Args()[1:], func(folders []string) {
			if !*asJSON {
				announceApply(kept.ID, folders)
			}
		})
		if outcome == nil {
			return err
		}

		out := bufio.NewWriter(os.Stdout)
		if *asJSON {
			err = errors.Join(err, report.JSON(out, outcome))
		} else {
			for _, change := range outcome.Applied {
				fmt.Fprintf(out, "%-8s %s\n", change.Kind, report.Printable(change.Path))
			}
		}
		err = errors.Join(err, out.Flush())
		if len(outcome.Conflicts) > 0 {
			for _, conflict := range outcome.Conflicts {
				say("conflict at " + conflict.Path + ": " + conflict.Why)
			}
			say("nothing was applied; to apply the rest, name it: jailctl apply " + kept.ID + " PATH...")
			return exitStatus(1)
		}
		sayEach(outcome.Warnings)
		for _, held := range outcome.Held {
			say("held back " + held.Path + ": " + held.Why)
		}
		if len(outcome.Held) > 0 {
			say("to apply one, name it: jailctl apply " + kept.ID + " PATH")
		}
		return err
	}
}

// announceApply heads the list of changes with the folders that they go to. Whatever
// reads a pipe or file takes each line for a change, so then it goes to stderr.
func announceApply(id string, folders []string) {
	line := "applying run " + id + " to " + strings.Join(folders, " and ")
	if info, err := os.Stdout.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
		fmt.Println(report.Printable(line))
	} else {
		say(line)
	}
}
