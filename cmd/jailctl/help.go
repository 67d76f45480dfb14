package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/manual"
)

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

// installManual writes both programs' man pages and completions under the folder that args names.
func installManual(args []string) error {
	if len(args) != 1 {
		return errors.New("manual takes one folder, such as /usr/share")
	}
	var described []manual.Command
	for _, c := range commands {
		set, _ := c.newSet(c.name)
		entry := manual.Command{Name: c.name, Summary: c.summary, Help: c.help(set)}
		entry.AddFlags(set.FlagSet, c.takesPolicy)
		for _, verb := range c.verbs {
			set, _ = verb.newSet(c.name)
			entry.Verbs = append(entry.Verbs, verb.name)
			entry.AddFlags(set.FlagSet, verb.takesPolicy)
		}
		described = append(described, entry)
	}
	return manual.Install(args[0], described)
}
