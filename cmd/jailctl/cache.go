package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/caches"
	"github.com/jail/jail/rootfs"
)

const cacheMisuse = "write cache ls [--json], cache rm [--project DIR] NAME..., or cache rm [--project DIR] --all"

// cacheCommand handles a command line that has no verb.
func cacheCommand(*flags.Set) action {
	return func(nsjail.Policy) error { return errors.New(cacheMisuse) }
}

func cacheListCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print one JSON object a line")
	return func(nsjail.Policy) error {
		list, err := caches.List()
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		if !*asJSON {
			fmt.Fprintln(table, "NAME\tSIZE\tUSED\tPROJECT")
		}
		for _, c := range list {
			used := c.LastUsed.Local().Format(time.DateTime)
			if c.InUse {
				used = "in use"
			}
			if !*asJSON {
				fmt.Fprintf(table, "%s\t%.1fM\t%s\t%s\n", report.Printable(c.Name), float64(c.SizeBytes)/(1<<20), used, report.Printable(c.Project))
			} else if err := report.JSON(os.Stdout, c); err != nil {
				return err
			}
		}
		return table.Flush()
	}
}

func cacheRemoveCommand(set *flags.Set) action {
	dir := set.String("project", ".", "the project, by any folder `DIR` in it")
	all := set.Bool("all", false, "remove every cache of the project")
	return func(nsjail.Policy) error {
		if *all == (set.NArg() > 0) {
			return errors.New(cacheMisuse)
		}
		list, err := projectCaches(*dir)
		if err != nil {
			return err
		}
		names := set.Args()
		if *all {
			for _, c := range list {
				names = append(names, c.Name)
			}
		}
		caches.Sweep(false)
		return tryEach(names, func(name string) error {
			i := slices.IndexFunc(list, func(c caches.Info) bool { return c.Name == name })
			if i < 0 {
				return fmt.Errorf("this project has no cache %q; jailctl cache ls lists them, and --project names another", name)
			}
			if err := caches.Remove(list[i]); err != nil {
				return fmt.Errorf("remove the cache %s: %w", name, err)
			}
			return nil
		})
	}
}

// projectCaches lists the caches of the innermost project that holds a folder, which need not exist any more.
func projectCaches(dir string) ([]caches.Info, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	list, err := caches.List()
	for _, _, dir = rootfs.Follow(dir, nil); dir != "/" && !caches.HasProject(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			break
		}
	}
	return slices.DeleteFunc(list, func(c caches.Info) bool { return !c.BelongsTo(dir) }), err
}
