package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
)

// commonFlags are described by --help, which only names the rest so as to fit one screen.
const commonFlags = "ro rw cow keep in out allow-host allow-package env memory timeout json plan"

const (
	usage = "Usage: jail [flags] [--] COMMAND [ARG...]\n" +
		"Run a command in a disposable sandbox: none of your files, variables or network.\n"
	examples = "Examples:\n" +
		"  echo 'print(6*7)' | jail python3 -\n" +
		"  jail --in job.py --out results -m 512M -t 30s python3 job.py\n" +
		"  jail --cow . --keep make format && jailctl diff last\n"
	screenWidth = 80
)

func help(all bool) string {
	table := append(flags.Table(), []flags.Flag{
		{Group: "Reporting", Name: "json", Help: "capture both streams and print only the result"},
		{Group: "Reporting", Name: "result", Value: "FILE", Help: "write the result there; the streams pass through"},
		{Group: "Reporting", Name: "plan", Help: "print what would apply, and run nothing"},
		{Group: "Reporting", Name: "version", Help: "print the version"},
	}...)
	var out strings.Builder
	out.WriteString(usage)
	group, more := "", []string{"More, which --help-all describes:"}
	for _, flag := range table {
		name := "--" + flag.Name
		if !all && !slices.Contains(strings.Fields(commonFlags), flag.Name) {
			if len(more) == 1 || len(more[len(more)-1])+len(name) >= screenWidth {
				more = append(more, " ")
			}
			more[len(more)-1] += " " + name
			continue
		}
		if flag.Group != group {
			group = flag.Group
			out.WriteString(group + ":\n")
		}
		if flag.Short != "" {
			name = "-" + flag.Short + ", " + name
		}
		fmt.Fprintf(&out, "  %-24s  %s\n", strings.TrimSpace(name+" "+flag.Value), flag.Help)
	}
	if !all {
		out.WriteString(strings.Join(more, "\n") + "\n")
	}
	return out.String() + examples
}
