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
	open := openKept(set)
	return func(nsjail.Policy) error {
		switch {
		case *colour != "auto" && *colour != "always" && *colour != "never":
			return fmt.Errorf("--color is %q but must be auto, always or never", *colour)
		case *list:
			return listKept(*asJSON)
		case set.NArg() == 0:
			return errors.New("diff needs a run's ID, or last; see jailctl diff --list")
		}
		kept, err := open(false)
		if err != nil {
			return err
		}
		defer kept.Close()

		terminal := term.IsTerminal(int(os.Stdout.Fd()))
		out := review.Printer{Writer: bufio.NewWriter(os.Stdout)}
		out.Colour = *colour == "always" || *colour == "auto" && terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		out.ForPeople = terminal || out.Colour
		lines := review.Stat{Printer: out}
		notes, err := kept.Diff(set.Args()[1:], func(file *review.File) error {
			switch {
			case *asJSON && file.Halves != nil:
				return errors.Join(report.JSON(out, file.Halves[0]), report.JSON(out, file.Halves[1]))
			case *asJSON:
				return report.JSON(out, file)
			case *stat:
				return lines.Add(file)
			}
			return out.Patch(file)
		})
		lines.End()
		err = errors.Join(err, out.Flush())
		sayEach(notes)
		return err
	}
}

// openKept adds the flags that leave changes out. The function opens the run that the first argument names.
func openKept(set *flags.Set) func(exclusive bool) (*review.Kept, error) {
	gitignore := set.Bool("gitignore", false, "leave out what git ignored when the run began")
	exclude := set.StringArray("exclude", nil, "leave out what matches `GLOB`, a pattern as in a .gitignore")
	return func(exclusive bool) (*review.Kept, error) {
		kept, err := review.Open(set.Arg(0), exclusive)
		if err != nil {
			return nil, err
		} else if err := kept.LeaveOut(*gitignore, *exclude); err != nil {
			kept.Close()
			return nil, err
		}
		return kept, nil
	}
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
			fmt.Printf("%s  %s  %-14s %s\n", run.ID, run.Began.Local().Format(time.DateTime), review.Counted(run.Changes, "change"), report.Printable(run.Base))
		}
	}
	return err
}

func applyCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "say what was applied, held back or in conflict as JSON")
	open := openKept(set)
	return func(nsjail.Policy) error {
		kept, err := open(true)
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
