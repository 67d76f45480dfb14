package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/snapshot"
)

const snapshotMisuse = "write snapshot save ID NAME, snapshot rm NAME... or snapshot ls [--json]"

func snapshotCommand(*flags.Set) action {
	return func(nsjail.Policy) error { return errors.New(snapshotMisuse) }
}

func snapshotSaveCommand(set *flags.Set) action {
	return func(nsjail.Policy) error {
		if err := snapshot.CheckName(set.Arg(1)); err != nil {
			return err
		}
		ctx, stop := interruptible()
		defer stop()
		return nsjail.SnapshotSession(ctx, set.Arg(0), set.Arg(1))
	}
}

func snapshotListCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print one JSON object a line")
	return func(nsjail.Policy) error {
		store, err := snapshot.Store()
		if err != nil {
			return err
		}
		names, err := store.Names()
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		defer table.Flush()
		if !*asJSON {
			fmt.Fprintln(table, "NAME\tSIZE\tCREATED\tSESSION\tIMAGE")
		}
		return tryEach(names, func(name string) error {
			found, err := snapshot.Find(name)
			if err != nil {
				return err
			} else if *asJSON {
				return report.JSON(os.Stdout, found.Summary)
			}
			fmt.Fprintf(table, "%s\t%.1fM\t%s\t%s\t%s\n", name, float64(found.SizeBytes)/(1<<20), found.Created.Local().Format(time.DateTime), found.Session, found.Image)
			return nil
		})
	}
}

func snapshotRemoveCommand(set *flags.Set) action {
	return func(nsjail.Policy) error { return tryEach(set.Args(), snapshot.Remove) }
}
