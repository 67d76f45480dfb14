// Package manual writes jail's help, and the man pages and shell completions
// of both programs, from the tables of flags and commands.
package manual

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/nsjail/option"
)

const (
	jailUsage    = "[flags] [--] COMMAND [ARG...]"
	jailSummary  = "Run a command in a disposable sandbox: none of your files, variables or network.\n"
	jailExamples = "  echo 'print(6*7)' | jail python3 -\n" +
		"  jail --in job.py --out results -m 512M -t 30s python3 job.py\n" +
		"  jail --cow . --keep make format && jailctl diff last\n"
	// commonFlags are described by --help, which only names the rest so as to fit one screen.
	commonFlags = "ro rw cow keep in out allow-host allow-package env memory timeout json plan"
	screenWidth = 80
)

// jailFlags are the policy's flags, and then those that only jail has.
func jailFlags() []*option.Option {
	return append(flags.Table(), []*option.Option{
		{Group: "Reporting", Name: "json", Help: "capture both streams and print only the result"},
		{Group: "Reporting", Name: "result", Value: "FILE", Help: "write the result there; the streams pass through"},
		{Group: "Reporting", Name: "plan", Help: "print what would apply, and run nothing"},
		{Group: "Reporting", Name: "version", Help: "print the version"},
	}...)
}

// JailHelp is the text of jail --help, or of jail --help-all.
func JailHelp(all bool) string {
	var out strings.Builder
	out.WriteString("Usage: jail " + jailUsage + "\n" + jailSummary)
	group, more := "", []string{"More, which --help-all describes:"}
	for _, flag := range jailFlags() {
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
	return out.String() + "Examples:\n" + jailExamples
}
