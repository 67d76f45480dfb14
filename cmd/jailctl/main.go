// Command jailctl is everything about jail that is not running one command.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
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

func sayEach(messages []string) {
	for _, message := range messages {
		say(message)
	}
}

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
	default:
		return runCommand(name, args[1:])
	}
	return nil
}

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
		set.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true }) // jail --help describes them
	}
	return set, c.define(set)
}
