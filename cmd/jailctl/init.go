package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/runlog"
	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/cmd/internal/starter"
	"github.com/jail/jail/nsjail"
)

func initCommand(set *flags.Set) action {
	from := set.String("from", "", "add what the run `ID` was denied, as comments; last is an ID")
	return func(nsjail.Policy) error {
		draft, err := starter.Survey(func(policy nsjail.Policy) error {
			_, err := sandbox.Command(context.Background(), policy, "true").Plan()
			return err
		})
		if err != nil {
			return fmt.Errorf("no policy could work in this folder: %w", err)
		}
		if set.Changed("from") {
			run, err := findRun(*from)
			if err != nil {
				return err
			}
			if draft.Offer(run.Denials); len(run.Denials) == 0 {
				draft.Notes = append(draft.Notes, "that run's log has no denial; a run with --trace also logs the files that it missed")
			}
		}
		err = createFile(starter.FileName, draft.Text())
		switch offers := draft.Offers(); {
		case errors.Is(err, os.ErrExist) && offers != "":
			fmt.Print(offers)
			return errors.New(starter.FileName + " exists, and is left as it is; copy what you trust of the above into its lists")
		case errors.Is(err, os.ErrExist):
			return errors.New(starter.FileName + " exists, and is left as it is; move it aside to get a new one")
		case err != nil:
			return err
		}
		sayEach(draft.Notes)
		if len(draft.Kinds) == 0 {
			say("this folder has no Go, Node, Python, Rust or Maven project, so the policy names no tools")
			draft.Kinds = []string{"this folder"}
		}
		fmt.Printf("Wrote %s for %s. Read it, and then run: jail --policy %[1]s COMMAND\n", starter.FileName, strings.Join(draft.Kinds, " and "))
		return nil
	}
}

func findRun(id string) (*runlog.Run, error) {
	runs, err := readRuns("")
	if err != nil {
		return nil, err
	} else if id == "" {
		return nil, errors.New("--from needs a run's ID, or last; jailctl log lists them")
	}
	return runlog.Find(runs, id)
}

// createFile replaces nothing, and follows no symlink.
func createFile(name, text string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		os.Remove(name)
	}
	return err
}
