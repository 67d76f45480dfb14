package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/review"
	"github.com/jail/jail/nsjail"
)

func diffCommand(set *flags.Set) action {
	stat := set.Bool("stat", false, "one line for each file")
	asJSON := set.Bool("json", false, "one JSON object for each file or run")
	list := set.Bool("list", false, "list the runs whose changes are kept")
	colour := set.String("color", "auto", "`WHEN` to use colour: auto, always or never")
	set.Lookup("color").NoOptDefVal = "always"
	return func(nsjail.Policy) error {
		switch {
		case *colour != "auto" && *colour != "always" && *colour != "never":
			return fmt.Errorf("--color is %q but must be auto, always or never", *colour)
		case *list:
			return listKept(*asJSON)
		case set.NArg() == 0:
			return errors.New("diff needs a run's ID, or last; see jailctl diff --list")
		}
		kept, err := review.Open(set.Arg(0), false)
		if err != nil {
			return err
		}
		defer kept.Close()

		terminal := term.IsTerminal(int(os.Stdout.Fd()))
		out := review.Printer{Writer: bufio.NewWriter(os.Stdout)}
		out.Colour = *colour == "always" || *colour == "auto" && terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		out.ForPeople = terminal || out.Colour
		var files, added, removed int
		notes, err := kept.Diff(set.Args()[1:], func(file *review.File) error {
			files, added, removed = files+1, added+file.Added, removed+file.Removed
			if *asJSON {
				return report.JSON(out, file)
			} else if *stat {
				return out.Stat(file)
			}
			return out.Patch(file)
		})
		if *stat && !*asJSON && files > 0 {
			fmt.Fprintf(out, " %s changed, %s(+), %s(-)\n", counted(files, "file"), counted(added, "insertion"), counted(removed, "deletion"))
		}
		err = errors.Join(err, out.Flush())
		sayEach(notes)
		return err
	}
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func listKept(asJSON bool) error {
	runs, err := review.List()
	for _, run := range runs {
		switch {
		case asJSON:
			err = errors.Join(err, report.JSON(os.Stdout, run))
		case run.Error != "":
			say(run.Error)
		default:
			fmt.Printf("%s  %s  %-14s %s\n", run.ID, run.Began.Local().Format(time.DateTime), counted(run.Changes, "change"), report.Printable(run.Base))
		}
	}
	return err
}

func applyCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "say what was applied, held back or in conflict as JSON")
	return func(nsjail.Policy) error {
		kept, err := review.Open(set.Arg(0), true)
		if err != nil {
			return err
		}
		defer kept.Close()
		ctx, stop := interruptible()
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

func discardCommand(set *flags.Set) action {
	return func(nsjail.Policy) error {
		for _, id := range set.Args() {
			if err := review.Discard(id); err != nil {
				return err
			}
		}
		return nil
	}
}
