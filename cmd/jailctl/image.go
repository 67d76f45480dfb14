package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/images"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/image"
)

func init() {
	commands["image"] = command{
		usage: `import NAME FOLDER|TAR|-
       jailctl image pull [NAME] REFERENCE
       jailctl image build NAME --from BASE [jail flags] -- COMMAND [ARG...]
       jailctl image ls [--json]
       jailctl image rm NAME...`,
		summary: "Keep root filesystems for jail --image.",
		run:     imageCommand,
	}
	jobs["image-keep"] = keepBuild
}

var errImageUsage = errors.New("write image import NAME SRC, pull [NAME] REFERENCE, build NAME --from BASE -- COMMAND, ls, or rm NAME")

func imageCommand(args []string) error {
	if len(args) == 0 {
		return errImageUsage
	}
	run := map[string]func(*images.Job, []string) error{
		"import": importImage, "pull": pullImage, "build": buildImage, "ls": listImages, "rm": removeImages,
	}[args[0]]
	if run == nil {
		if err := parse("image", pflag.NewFlagSet("image", pflag.ContinueOnError), args[:1]); err != nil {
			return err
		}
		return errImageUsage
	}
	return withImageJob(func(job *images.Job) error { return run(job, args[1:]) })
}

func withImageJob(run func(*images.Job) error) error {
	store, err := state.Images.Make()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	err = run(&images.Job{Context: ctx, Store: image.Store(store), MaxBytes: images.DefaultMaxBytes, MaxEntries: images.DefaultMaxEntries, Progress: say})
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted; no image was stored")
	}
	return err
}

// limitFlags returns the flags that import and pull share.
func limitFlags(job *images.Job) *pflag.FlagSet {
	set := pflag.NewFlagSet("image", pflag.ContinueOnError)
	set.Int64Var(&job.MaxEntries, "max-entries", job.MaxEntries, "refuse an image of more than `N` files, folders and links")
	set.Func("max-size", "refuse an image that unpacks to more than `SIZE` (32G; 0 lifts it)", func(text string) (err error) {
		if job.MaxBytes, err = flags.ParseSize(text, true); job.MaxBytes == 0 {
			job.MaxBytes = math.MaxInt64
		}
		return err
	})
	return set
}

func importImage(job *images.Job, args []string) error {
	set := limitFlags(job)
	set.StringVar(&job.Tag, "tag", "", "the image to take, by its `TAG`, from an archive of several")
	if err := parse("image", set, args); err != nil {
		return err
	} else if set.NArg() != 2 {
		return errImageUsage
	}
	if err := job.Import(set.Arg(0), set.Arg(1)); err != nil {
		return fmt.Errorf("import %s: %w", set.Arg(1), err)
	}
	return nil
}

func pullImage(job *images.Job, args []string) error {
	set := limitFlags(job)
	if err := parse("image", set, args); err != nil {
		return err
	} else if set.NArg() != 1 && set.NArg() != 2 {
		return errImageUsage
	}
	reference := set.Arg(set.NArg() - 1)
	if err := job.Pull(set.Arg(0), reference); err != nil {
		return fmt.Errorf("pull %s: %w", reference, err)
	}
	return nil
}

func buildImage(job *images.Job, args []string) error {
	set := flags.NewSet("jailctl image")
	set.SetInterspersed(true)
	from := set.String("from", "", "the image `BASE` to start from")
	policy, err := parsePolicy("image", set, args)
	if err != nil {
		return err
	} else if set.ArgsLenAtDash() != 1 || set.NArg() < 2 || *from == "" || policy.Image != "" {
		return errors.New("write image build NAME --from BASE [jail flags] -- COMMAND [ARG...]")
	}
	policy.Image = *from
	cmd := sandbox.Command(job.Context, policy, set.Arg(1), set.Args()[2:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Warn = os.Stdin, os.Stdout, os.Stderr, say
	result, _ := cmd.BuildImage(set.Arg(0)) // the result has the error
	for _, line := range report.Lines(result) {
		say(line)
	}
	if result.ExitCode != 0 {
		say("the build failed, so " + set.Arg(0) + " was not stored")
		return exitStatus(result.ExitCode)
	}
	return nil
}

// keepBuild takes an image's Info on stdin. Its arguments are the base tree,
// the changes, and the paths to leave out.
func keepBuild(args []string) error {
	var info image.Info
	if err := json.NewDecoder(os.Stdin).Decode(&info); err != nil || len(args) < 2 {
		return errors.New("image-keep is only for the library")
	}
	return withImageJob(func(job *images.Job) error {
		job.Progress = func(string) {} // stderr is taken for the error
		return job.Keep(info, args[0], args[1], args[2:])
	})
}

func listImages(job *images.Job, args []string) error {
	set := pflag.NewFlagSet("image", pflag.ContinueOnError)
	asJSON := set.Bool("json", false, "print one JSON object a line")
	if err := parse("image", set, args); err != nil {
		return err
	} else if set.NArg() > 0 {
		return errImageUsage
	}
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
}

func removeImages(job *images.Job, args []string) error {
	set := pflag.NewFlagSet("image", pflag.ContinueOnError)
	if err := parse("image", set, args); err != nil {
		return err
	} else if set.NArg() == 0 {
		return errImageUsage
	}
	var outcome error
	for _, name := range set.Args() {
		if err := job.Store.Remove(name); err != nil {
			say(err.Error())
			outcome = exitStatus(exitFailed)
		}
	}
	return outcome
}
