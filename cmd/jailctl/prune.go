package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/review"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/storage"
)

func pruneCommand(set *flags.Set) action {
	var options storage.Options
	age := set.String("older-than", "0", "spare what was written within `DUR`, such as 12h or 7d")
	set.BoolVar(&options.DryRun, "dry-run", false, "only show what would be freed")
	kept := set.Bool("kept", false, "also discard changes that were never applied")
	asJSON := set.Bool("json", false, "print one JSON object for each kind")
	return func(nsjail.Policy) (err error) {
		if options.OlderThan, err = parseAge(*age); err != nil {
			return err
		}
		if *kept {
			options.Discard = review.Discard
		}
		var all []storage.Usage
		err = storage.Prune(options, func(usage storage.Usage) { all = append(all, usage) })
		if !*asJSON {
			return errors.Join(err, printUsage(all, options.DryRun))
		}
		for _, usage := range all {
			err = errors.Join(err, report.JSON(os.Stdout, usage))
		}
		return err
	}
}

// parseAge reads a duration, or a number of days.
func parseAge(text string) (time.Duration, error) {
	duration, scale := text, int64(1)
	if days, found := strings.CutSuffix(text, "d"); found {
		duration, scale = days+"h", 24
	}
	age, err := flags.ParseDuration(duration)
	if err != nil || int64(age) > math.MaxInt64/scale {
		return 0, fmt.Errorf("--older-than %q is not an age; write one like 90m, 12h or 7d", text)
	}
	return time.Duration(int64(age) * scale), nil
}

func printUsage(all []storage.Usage, dryRun bool) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	freed := "FREED"
	if dryRun {
		freed = "TO FREE"
	}
	fmt.Fprintf(table, "KIND\tSIZE\t%s\tWHAT STAYS\n", freed)
	var total storage.Usage
	for _, usage := range all {
		total.SizeBytes, total.FreedBytes = total.SizeBytes+usage.SizeBytes, total.FreedBytes+usage.FreedBytes
		if usage.SizeBytes == usage.FreedBytes {
			usage.Note = "-"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", usage.Kind, flags.FormatSize(usage.SizeBytes), flags.FormatSize(usage.FreedBytes), usage.Note)
	}
	fmt.Fprintf(table, "total\t%s\t%s\t\n", flags.FormatSize(total.SizeBytes), flags.FormatSize(total.FreedBytes))
	return table.Flush()
}
