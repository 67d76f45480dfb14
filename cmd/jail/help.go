package main

import (
	"fmt"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
)

func help() string {
	var out strings.Builder
	out.WriteString("Usage: jail [flags] [--] COMMAND [ARG...]\n" +
		"Run a command in a disposable sandbox, with none of your files, variables or network.\n")
	group := ""
	for _, flag := range append(flags.Table(), []flags.Flag{
		{Group: "Reporting", Name: "json", Help: "capture both streams and print only the result"},
		{Group: "Reporting", Name: "result", Value: "FILE", Help: "write the result there; the streams pass through"},
		{Group: "Reporting", Name: "plan", Help: "print what would apply, and run nothing"},
		{Group: "Reporting", Name: "version", Help: "print the version"},
	}...) {
		if flag.Group != group {
			group = flag.Group
			out.WriteString("\n" + group + ":\n")
		}
		short := "   "
		if flag.Short != "" {
			short = "-" + flag.Short + ","
		}
		fmt.Fprintf(&out, "  %s %-22s %s\n", short, "--"+flag.Name+" "+flag.Value, flag.Help)
	}
	out.WriteString("\nExamples:\n" +
		"  echo 'print(6*7)' | jail python3 -\n" +
		"  jail --ro . -m 512M -t 30s make test\n")
	return out.String()
}
