// Command jailctl is everything about jail that is not running one command.
package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

// A command is one of jailctl's. Each has a file, which registers it.
type command struct {
	// usage is the command's arguments, and summary one line on what it does.
	usage, summary string
	run            func(args []string) error
}

var (
	commands = map[string]command{}
	// jobs are what the library starts jailctl for. They are no promise to users.
	jobs = map[string]func(args []string) error{}
)

// exitStatus is an error that only sets the exit status: the command has said why.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprint("exit status ", int(e)) }

// exitFailed is for bad usage and failures, as it is for jail. 1 is left for
// a command whose answer is no.
const exitFailed = 125

func main() {
	nsjail.Init()
	err := dispatch(os.Args[1:])
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	} else if err != nil {
		say(err.Error())
		os.Exit(exitFailed)
	}
}

func say(message string) { report.Say("jailctl", message) }

func dispatch(args []string) error {
	if len(args) == 0 {
		printHelp(os.Stderr)
		return exitStatus(exitFailed)
	}
	switch name := args[0]; {
	case name == "help" && len(args) > 1:
		return dispatch([]string{args[1], "--help"})
	case name == "help", name == "--help", name == "-h":
		printHelp(os.Stdout)
	case name == "--version":
		fmt.Println("jailctl", nsjail.Version)
	case name == "internal" && len(args) >= 3:
		if args[1] != nsjail.Version || jobs[args[2]] == nil {
			return fmt.Errorf("jailctl is version %s but its caller is %s; install both from one release", nsjail.Version, args[1])
		}
		return jobs[args[2]](args[3:])
	case commands[name].run != nil:
		return commands[name].run(args[1:])
	default:
		if nearest := flags.Nearest(name, slices.Sorted(maps.Keys(commands))); nearest != "" {
			return fmt.Errorf("there is no command %q; did you mean %s?", name, nearest)
		}
		return fmt.Errorf("there is no command %q; see jailctl --help", name)
	}
	return nil
}

func printHelp(w io.Writer) {
	fmt.Fprint(w, "Usage: jailctl COMMAND [ARG...]\n\nCommands:\n")
	for _, name := range slices.Sorted(maps.Keys(commands)) {
		fmt.Fprintf(w, "  %-9s %s\n", name, commands[name].summary)
	}
	fmt.Fprint(w, "\njailctl COMMAND --help describes one.\n")
}

// parse reads a command's own flags, which may come anywhere, and answers --help.
func parse(name string, set *pflag.FlagSet, args []string) error {
	set.SetOutput(io.Discard)
	err := set.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		return printUsage(name, set)
	} else if err != nil {
		return fmt.Errorf("%w; see jailctl %s --help", err, name)
	}
	return nil
}

// parsePolicy is parse for a command that takes jail's flags too.
func parsePolicy(name string, set *flags.Set, args []string) (nsjail.Policy, error) {
	policy, err := set.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		for _, flag := range flags.Table() {
			_ = set.MarkHidden(flag.Name) // jail --help has them
		}
		return policy, printUsage(name, set.FlagSet)
	}
	return policy, err
}

func printUsage(name string, set *pflag.FlagSet) error {
	fmt.Printf("Usage: jailctl %s %s\n%s\n", name, commands[name].usage, commands[name].summary)
	if set.HasAvailableFlags() {
		fmt.Print("\nFlags:\n", set.FlagUsages())
	}
	return exitStatus(0)
}
