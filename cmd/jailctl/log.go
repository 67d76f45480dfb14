package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/runlog"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/state"
)

func logCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print one result a line")
	file := set.String("audit", "", "read this `FILE`, and not the default log")
	var filter runlog.Filter
	set.BoolVar(&filter.Failed, "failed", false, "only runs that ended with a status other than 0, or were lost")
	set.BoolVar(&filter.Denied, "denied", false, "only runs that were denied something")
	set.Func("since", "only runs begun since `WHEN`: 2h, 7d, 2030-01-31 or 2030-01-31T09:00", func(text string) (err error) {
		filter.Since, err = runlog.ParseSince(text, time.Now())
		return err
	})
	limit := set.UintP("limit", "n", 0, "only the last `N` runs")
	return func(nsjail.Policy) error {
		runs, err := readRuns(*file)
		if err != nil {
			return err
		}
		runs = slices.DeleteFunc(runs, func(run *runlog.Run) bool { return !filter.Passes(run) })
		if set.NArg() == 1 {
			run, err := runlog.Find(runs, set.Arg(0))
			if err != nil {
				return err
			}
			runs = []*runlog.Run{run}
		} else if *limit > 0 && *limit < uint(len(runs)) {
			runs = runs[len(runs)-int(*limit):]
		}

		out := bufio.NewWriter(os.Stdout)
		for _, run := range runs {
			switch {
			case *asJSON:
				_ = report.JSON(out, run) // Flush has the error
			case set.NArg() == 1:
				printRun(out, run)
			default:
				fmt.Fprintf(out, "%s  %s  %-12s %8s  %s\n", report.Printable(run.ID), run.Time.Local().Format(time.DateTime),
					report.Printable(runOutcome(run)), runWallTime(run), report.Printable(commandLine(run, 80)))
			}
		}
		return out.Flush()
	}
}

func readRuns(file string) ([]*runlog.Run, error) {
	dir, err := state.Log.Path()
	if file == "" && err != nil {
		return nil, err
	}
	name := cmp.Or(file, filepath.Join(dir, state.LogName))
	log, err := runlog.Read(name)
	if file == "" && errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if log.Damaged > 0 {
		say(fmt.Sprintf("damaged lines skipped in %s: %d", name, log.Damaged))
	}
	if log.TooLong > 0 {
		say(fmt.Sprintf("lines longer than %d MiB skipped in %s: %d", runlog.MaxLineBytes>>20, name, log.TooLong))
	}
	if log.Newer > 0 {
		say(fmt.Sprintf("records from a later release skipped in %s: %d; upgrade jailctl to read them", name, log.Newer))
	}
	return log.Runs, nil
}

func runOutcome(run *runlog.Run) string {
	if run.Status == nsjail.StatusExited {
		return "exited " + strconv.Itoa(run.ExitCode)
	}
	return string(run.Status)
}

func runWallTime(run *runlog.Run) string {
	if run.Ended.IsZero() {
		return "-"
	}
	return report.Duration(run.WallMS).Round(time.Millisecond).String()
}

// commandLine gives a run's command in at most width characters, or whole if width is 0.
func commandLine(run *runlog.Run, width int) string {
	words := slices.Clone(run.Command)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n'\"\\$`!*?[]{}()<>|&;#~") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	text := []rune(strings.Join(words, " "))
	if width > 0 && len(text) > width {
		text = append(text[:width-1], '…')
	}
	return string(text)
}

func printRun(out io.Writer, run *runlog.Run) {
	line := func(label, format string, args ...any) {
		fmt.Fprintf(out, "%-11s %s\n", label, report.Printable(fmt.Sprintf(format, args...)))
	}
	compact := func(value any) []byte {
		text, _ := json.Marshal(value) // it came from JSON
		return text
	}
	line("id", "%s", run.ID)
	line("command", "%s", commandLine(run, 0))
	line("started", "%s in %s, by uid %d, with jail %s", run.Time.Local().Format(time.RFC3339), run.Cwd, run.UID, run.Version)
	line("status", "%s", strings.TrimSpace(runOutcome(run)+" "+run.Signal+" "+run.Error))
	line("policy", "%s", compact(run.Policy))
	line("limits", "%s", compact(run.Limits))
	for _, input := range run.Inputs {
		line("input", "%s from %s, sha256 %s", input.Path, input.Source, input.SHA256)
	}
	if len(run.Omitted) > 0 {
		line("not logged", "%s", compact(run.Omitted))
	}
	if len(run.OmittedBytes) > 0 {
		line("bytes cut", "%s", compact(run.OmittedBytes))
	}
	if run.Ended.IsZero() {
		return
	}
	line("exit code", "%d", run.ExitCode)
	line("used", "%s, %.0f ms of CPU, %d bytes of memory", runWallTime(run), run.CPUMS, run.PeakMemoryBytes)
	line("enforcement", "%s", compact(run.Enforcement))
	line("layers", "%s", compact(run.Layers))
	for _, limit := range run.LimitsHit {
		line("limit hit", "%s", limit)
	}
	for _, warning := range run.Warnings {
		line("warning", "%s", warning)
	}
	for _, denial := range run.Denials {
		line("denied", "%s", strings.TrimSpace(fmt.Sprintf("%s %s (%d) %s", denial.Kind, denial.What, denial.Count, denial.Hint)))
	}
	for _, connection := range run.Connections {
		line("connection", "%s", compact(connection))
	}
	for _, change := range run.Changes {
		line("change", "%s %s", change.Kind, change.Path)
	}
	for _, output := range run.Outputs {
		line("output", "%s, %d bytes, sha256 %s", output.Path, output.Size, output.SHA256)
	}
}
