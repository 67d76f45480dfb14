package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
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
