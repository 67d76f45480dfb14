package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/kernel"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/kernels"
)

const kernelMisuse = "write kernel import DEB|FOLDER, kernel rm RELEASE... or kernel ls [--json]"

func kernelCommand(*flags.Set) action {
	return func(nsjail.Policy) error { return errors.New(kernelMisuse) }
}

func kernelImportCommand(set *flags.Set) action {
	return func(nsjail.Policy) error {
		imported, err := kernel.Import(set.Arg(0))
		if err == nil {
			say("imported " + imported.Release + ", which guests now boot")
		}
		return err
	}
}

// A kernelRow is what a listing says of a kernel.
type kernelRow struct {
	Release string `json:"release"`
	// Chosen marks the one that guests boot.
	Chosen bool `json:"chosen"`
	// Installed is the host's file. It is empty for a kernel that was imported.
	Installed string `json:"installed,omitempty"`
	// The rest is zero for an installed kernel that no run has unpacked.
	Path      string    `json:"path,omitempty"`
	SizeBytes int64     `json:"size_bytes"`
	Created   time.Time `json:"created,omitzero"`
	Modules   []string  `json:"modules,omitempty"`
}

func kernelListCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print one JSON object a line")
	return func(nsjail.Policy) error {
		all, failed := kernels.List()
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		if !*asJSON {
			fmt.Fprintln(table, "RELEASE\tCHOSEN\tSIZE\tSOURCE")
		}
		for i, k := range all {
			if err := k.Check(); err != nil {
				failed = errors.Join(failed, err)
				continue
			}
			row := kernelRow{k.Release, i == 0 && failed == nil, k.Installed, k.Dir, 0, k.Created.Truncate(time.Second), k.Modules}
			for _, file := range k.Files {
				row.SizeBytes += file.Size
			}
			if !*asJSON {
				fmt.Fprintln(table, row.text())
			} else if err := report.JSON(os.Stdout, row); err != nil {
				return err
			}
		}
		return errors.Join(table.Flush(), failed)
	}
}

func (r kernelRow) text() string {
	chosen, size, source := "-", "-", r.Installed
	if r.Chosen {
		chosen = "yes"
	}
	if r.Path != "" {
		size = flags.FormatSize(r.SizeBytes)
	}
	if source == "" {
		source = "imported " + r.Created.Local().Format(time.DateTime)
	}
	return r.Release + "\t" + chosen + "\t" + size + "\t" + source
}

func kernelRemoveCommand(set *flags.Set) action {
	return func(nsjail.Policy) error { return tryEach(set.Args(), kernels.Remove) }
}
