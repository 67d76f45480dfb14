package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/spf13/pflag"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/kept"
)

// A command is one row of the table from which jailctl's dispatch, help, man
// page and completions all come.
type command struct {
	// usage is the command's arguments, and summary one line on what it does.
	name, usage, summary string
	// define adds the command's own flags to a set, and does nothing else.
	define func(*flags.Set) action
	// args, if set, is how many arguments it takes.
	args arity
	// verbs are its subcommands. They share its usage and summary.
	verbs []command
	// takesPolicy gives it jail's flags too. Flags then end at the first word
	// that is not one, unless define says otherwise.
	takesPolicy bool
	// keeps is whether a bad command line counts as the last run; see [flags.Set.Refuse].
	keeps bool
}

// An arity bounds a command's arguments, and has the message for any other number of them.
type arity struct {
	least, most int
	misuse      string
}

const many = math.MaxInt

// An action does a command's work, once its flags are parsed.
// The policy is zero unless the command takes one.
type action func(nsjail.Policy) error

var commands = []command{
	{name: "apply", usage: "ID [PATH...]", define: applyCommand,
		args:    arity{1, many, "apply needs a run's ID, or last; see jailctl diff --list"},
		summary: "Land the changes that a run kept, all or some"},
	{name: "batch", usage: "[-j N] [--resume RESULTS] [--nats URL] [jail flags] [FILE]", define: batchCommand, takesPolicy: true, keeps: true,
		summary: "Run a job for each line of JSON, each in a fresh sandbox."},
	{name: "cache", usage: "ls [--json] | rm [--project DIR] NAME... | rm [--project DIR] --all", define: cacheCommand,
		summary: "List or remove what jail --cache keeps.",
		verbs: []command{
			{name: "ls", define: cacheListCommand, args: arity{0, 0, cacheMisuse}},
			{name: "rm", define: cacheRemoveCommand},
		}},
	{name: "diff", usage: "ID [PATH...]", define: diffCommand,
		summary: "Show the changes that a run kept; last is an ID"},
	{name: "discard", usage: "ID...", define: discardCommand,
		args:    arity{1, many, "discard needs a run's ID, or last; see jailctl diff --list"},
		summary: "Drop the changes that a run kept"},
	{name: "doctor", usage: "[--json] [--vmm NAME] | --apparmor", define: doctorCommand,
		args:    arity{0, 0, "doctor takes no arguments; see jailctl doctor --help"},
		summary: "Show what this host offers, and the fix for what it lacks."},
	{name: "image", usage: imageUsage, define: imageCommand,
		summary: "Keep root filesystems for jail --image.",
		verbs: []command{
			{name: "import", define: imageImportCommand, args: arity{2, 2, imageMisuse}},
			{name: "pull", define: imagePullCommand, args: arity{1, 2, imageMisuse}},
			{name: "build", define: imageBuildCommand, takesPolicy: true},
			{name: "ls", define: imageListCommand, args: arity{0, 0, imageMisuse}},
			{name: "rm", define: imageRemoveCommand, args: arity{1, many, imageMisuse}},
		}},
	{name: "init", usage: "[--from ID]", define: initCommand,
		args:    arity{0, 0, "init takes no arguments; run it in the project's folder"},
		summary: "Write a jail.toml for the project in this folder."},
	{name: "kernel", usage: "import DEB|FOLDER | ls [--json] | rm RELEASE...", define: kernelCommand,
		summary: "Keep guest kernels for jail --isolation microvm.",
		verbs: []command{
			{name: "import", define: kernelImportCommand, args: arity{1, 1, kernelMisuse}},
			{name: "ls", define: kernelListCommand, args: arity{0, 0, kernelMisuse}},
			{name: "rm", define: kernelRemoveCommand, args: arity{1, many, kernelMisuse}},
		}},
	{name: "log", usage: "[flags] [ID]", define: logCommand,
		args:    arity{0, 1, "log takes one ID at most; see jailctl log --help"},
		summary: "List past runs, oldest first, or show one in full."},
	{name: "mcp", usage: "[--listen [HOST:]PORT] [jail flags]", define: mcpCommand, takesPolicy: true, keeps: true,
		summary: "Serve a sandbox to agents, over the Model Context Protocol."},
	{name: "prune", usage: "[--older-than DUR] [--dry-run] [--kept] [--json]", define: pruneCommand,
		args:    arity{0, 0, "prune takes no arguments; see jailctl prune --help"},
		summary: "Show what jail stores, and free what is safe to free."},
	{name: "scan", usage: "[flags] PATH...", define: scanCommand,
		args:    arity{1, many, "write scan PATH..., naming files or folders"},
		summary: "Point out risky code in Python, shell and JavaScript."},
	{name: "selftest", usage: "[--json] [jail flags]", define: selftestCommand, takesPolicy: true,
		args:    arity{0, 0, "selftest runs no command of yours; give it only flags"},
		summary: "Prove each layer against canaries; exit 0 only if all hold."},
	{name: "serve", usage: "[--listen [HOST:]PORT] [--template NAME=IMAGE]... [jail flags]", define: serveCommand, takesPolicy: true, keeps: true,
		args:    arity{0, 0, "serve runs no command of yours; give it only flags"},
		summary: "Serve sandboxes and a code interpreter to E2B's SDKs."},
	{name: "session", usage: "start [--idle DUR] [jail flags] | allow ID FLAG... | cp SRC DST | denials [--json] ID | ls [--json] | stop [--json] ID...", define: sessionCommand,
		summary: "Keep a sandbox for many jail --session ID commands.",
		verbs: []command{
			{name: "start", define: sessionStartCommand, takesPolicy: true, keeps: true},
			{name: "allow", define: sessionAllowCommand, takesPolicy: true, args: arity{1, 1, "session allow needs one ID, and flags such as --allow-host"}},
			{name: "cp", define: sessionCopyCommand, args: arity{2, 2, sessionCopyMisuse}},
			{name: "denials", define: sessionDenialsCommand, args: arity{1, 1, "session denials needs one ID; jailctl session ls lists them"}},
			{name: "ls", define: sessionListCommand, args: arity{0, 0, "session ls takes no arguments; see jailctl session --help"}},
			{name: "stop", define: sessionStopCommand, args: arity{1, many, "session stop needs an ID; jailctl session ls lists them"}},
		}},
	{name: "snapshot", usage: "save ID NAME | ls [--json] | rm NAME...", define: snapshotCommand,
		summary: "Store a session's files, not its processes, for jail --from.",
		verbs: []command{
			{name: "save", define: snapshotSaveCommand, args: arity{2, 2, snapshotMisuse}},
			{name: "ls", define: snapshotListCommand, args: arity{0, 0, snapshotMisuse}},
			{name: "rm", define: snapshotRemoveCommand, args: arity{1, many, snapshotMisuse}},
		}},
	{name: "worker", usage: "--nats URL [-j N] [jail flags]", define: workerCommand, takesPolicy: true,
		summary: "Run the jobs that batch --nats submits."},
}

const imageUsage = `import NAME FOLDER|TAR|-
       jailctl image pull [NAME] REFERENCE
       jailctl image build NAME --from BASE [jail flags] -- COMMAND [ARG...]
       jailctl image ls [--json]
       jailctl image rm NAME...`

func runCommand(name string, args []string) error {
	var names []string
	for _, c := range commands {
		if c.name == name {
			return c.run(args)
		}
		names = append(names, c.name)
	}
	if nearest := flags.Nearest(name, names); nearest != "" {
		return fmt.Errorf("there is no command %q; did you mean %s?", name, nearest)
	}
	return fmt.Errorf("there is no command %q; see jailctl --help", name)
}

// run parses the arguments that follow a command's name, and acts on them.
func (c command) run(args []string) error {
	chosen := c
	if i := slices.IndexFunc(c.verbs, func(verb command) bool { return len(args) > 0 && verb.name == args[0] }); i >= 0 {
		chosen, args = c.verbs[i], args[1:]
	}
	set, act := chosen.newSet(c.name)
	var policy nsjail.Policy
	var err error
	if chosen.takesPolicy {
		policy, err = set.Parse(args)
	} else if err = set.FlagSet.Parse(args); err != nil {
		err = fmt.Errorf("%w; see %s --help", err, set.Name())
	}
	switch {
	case err == nil && chosen.args.misuse != "" && (set.NArg() < chosen.args.least || set.NArg() > chosen.args.most):
		return errors.New(chosen.args.misuse)
	case err == nil:
		policy.From = kept.Pin(policy.From) // each of many runs with --keep becomes the last
		return act(policy)
	case errors.Is(err, pflag.ErrHelp):
		fmt.Print(c.help(set))
		return nil
	case chosen.keeps:
		set.Refuse(err)
	}
	return err
}

// newSet returns the flags of a command or verb, and the action that reads them.
func (c command) newSet(commandName string) (*flags.Set, action) {
	name := "jailctl " + commandName
	set := &flags.Set{FlagSet: pflag.NewFlagSet(name, pflag.ContinueOnError)}
	set.SetOutput(io.Discard)
	set.SetInterspersed(len(c.verbs) == 0)
	if c.takesPolicy {
		set = flags.NewSet(name)
	}
	return set, c.define(set)
}

func printHelp(w io.Writer) {
	fmt.Fprint(w, "Usage: jailctl COMMAND [ARG...]\n\nCommands:\n")
	for _, c := range commands {
		fmt.Fprintf(w, "  %-9s %s\n", c.name, c.summary)
	}
	fmt.Fprint(w, "\njailctl COMMAND --help describes one.\n")
}

// help describes a command with a set of flags, which may be those of one of its verbs.
func (c command) help(set *flags.Set) string {
	text := fmt.Sprintf("Usage: jailctl %s %s\n%s\n", c.name, c.usage, c.summary)
	if set.HasAvailableFlags() {
		text += "\nFlags:\n" + set.FlagUsages()
	}
	return text
}
