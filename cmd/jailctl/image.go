package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"text/tabwriter"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/images"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/image"
)

const imageMisuse = "write image import NAME SRC, pull [NAME] REFERENCE, build NAME --from BASE -- COMMAND, ls, or rm NAME"

// imageCommand handles a command line that has no verb.
func imageCommand(*flags.Set) action {
	return func(nsjail.Policy) error { return errors.New(imageMisuse) }
}

func newImageJob() *images.Job {
	return &images.Job{MaxBytes: images.DefaultMaxBytes, MaxEntries: images.DefaultMaxEntries, Progress: say}
}

// imageAction gives a job the store and a context that signals cancel, and then calls run.
func imageAction(job *images.Job, run action) action {
	return func(policy nsjail.Policy) error {
		store, err := state.Images.Make()
		if err != nil {
			return err
		}
		ctx, stop := interruptible()
		defer stop()
		job.Context, job.Store = ctx, image.Store(store)
		err = run(policy)
		if err != nil && ctx.Err() != nil {
			return errors.New("interrupted; no image was stored")
		}
		return err
	}
}

func addLimitFlags(set *flags.Set, job *images.Job) {
	set.Int64Var(&job.MaxEntries, "max-entries", job.MaxEntries, "refuse an image of more than `N` files, folders and links")
	set.Func("max-size", "refuse an image that unpacks to more than `SIZE` (32G; 0 lifts it)", func(text string) error {
		size, err := flags.ParseSize(text, true)
		job.MaxBytes = cmp.Or(size, math.MaxInt64)
		return err
	})
}

func imageImportCommand(set *flags.Set) action {
	job := newImageJob()
	addLimitFlags(set, job)
	set.StringVar(&job.Tag, "tag", "", "the image to take, by its `TAG`, from an archive of several")
	return imageAction(job, func(nsjail.Policy) error {
		if err := job.Import(set.Arg(0), set.Arg(1)); err != nil {
			return fmt.Errorf("import %s: %w", set.Arg(1), err)
		}
		return nil
	})
}

func imagePullCommand(set *flags.Set) action {
	job := newImageJob()
	addLimitFlags(set, job)
	return imageAction(job, func(nsjail.Policy) error {
		reference := set.Arg(set.NArg() - 1)
		if err := job.Pull(set.Arg(0), reference); err != nil {
			return fmt.Errorf("pull %s: %w", reference, err)
		}
		return nil
	})
}

func imageBuildCommand(set *flags.Set) action {
	job := newImageJob()
	set.SetInterspersed(true)
	from := set.String("from", "", "the image `BASE` to start from")
	return imageAction(job, func(policy nsjail.Policy) error {
		if set.ArgsLenAtDash() != 1 || set.NArg() < 2 || *from == "" || policy.Image != "" {
			return errors.New("write image build NAME --from BASE [jail flags] -- COMMAND [ARG...]")
		}
		policy.Image = *from
		cmd := sandbox.Command(job.Context, policy, set.Arg(1), set.Args()[2:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Warn = os.Stdin, os.Stdout, os.Stderr, say
		result, _ := cmd.BuildImage(set.Arg(0)) // the result has the error
		sayEach(report.Lines(result))
		if result.ExitCode != 0 {
			say("the build failed, so " + set.Arg(0) + " was not stored")
			return exitStatus(result.ExitCode)
		}
		return nil
	})
}

func imageListCommand(set *flags.Set) action {
	job := newImageJob()
	asJSON := set.Bool("json", false, "print one JSON object a line")
	return imageAction(job, func(nsjail.Policy) error {
		names, err := job.Store.Names()
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		if !*asJSON {
			fmt.Fprintln(table, "NAME\tSIZE\tCREATED\tSOURCE")
		}
		for _, name := range names {
			found, err := job.Store.Find(name)
			if err != nil {
				say(err.Error())
			} else if !*asJSON {
				fmt.Fprintf(table, "%s\t%.1fM\t%s\t%s\n", name, float64(found.SizeBytes)/(1<<20), found.Created.Local().Format(time.DateTime), report.Printable(found.Source))
			} else if err := report.JSON(os.Stdout, found.Info); err != nil {
				return err
			}
		}
		return table.Flush()
	})
}

func imageRemoveCommand(set *flags.Set) action {
	job := newImageJob()
	return imageAction(job, func(nsjail.Policy) error { return tryEach(set.Args(), job.Store.Remove) })
}
