// Package manual writes jail's help, and the man pages and shell completions
// of both programs, from the tables of flags and commands.
package manual

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/nsjail"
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

// roff escapes text, which may have several lines.
func roff(text string) string {
	lines := strings.Split(strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`).Replace(strings.TrimRight(text, "\n")), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, " ")
		if strings.HasPrefix(line, ".") {
			lines[i] = `\&` + lines[i]
		}
	}
	return strings.Join(lines, "\n")
}

func pageHead(name, summary, synopsis string) string {
	return fmt.Sprintf(".TH %s 1 \"\" \"jail %s\"\n.SH NAME\n%s \\- %s\n.SH SYNOPSIS\n.B %[3]s\n%[5]s\n", strings.ToUpper(name), nsjail.Version, name, summary, roff(synopsis))
}

const environment = `.SH ENVIRONMENT
.TP
.B JAIL_HOME
Holds the log, kept changes, images and caches, in place of the XDG folders.
.TP
.B JAIL_PACKAGED
Holds the copy of what the host's packages put in /etc and /var, in place of that cache.
.TP
.B JAIL_BOOT_TIMEOUT
How long a microVM has to boot, such as 90s.
`

func jailPage(options []*option.Option) string {
	page := pageHead("jail", "run a command in a disposable sandbox", jailUsage)
	page += ".SH DESCRIPTION\n" + roff(jailSummary) + `
Flags end at the first word that is not one.
.PP
A SIZE is binary, as in 512M or 1.5g.
A DUR is 500ms, 1m30s or a number of seconds.
0 lifts a limit, and each default is in parentheses.
.SH OPTIONS
`
	group := ""
	for _, flag := range options {
		if flag.Group != group {
			group = flag.Group
			page += ".SS " + group + "\n"
		}
		name, help := `\fB`+roff("--"+flag.Name)+`\fR`, roff(flag.Help)
		if flag.Short != "" {
			name = `\fB\-` + flag.Short + `\fR, ` + name
		}
		if flag.Value != "" {
			name += ` \fI` + roff(flag.Value) + `\fR`
		}
		if flags.Repeatable(flag) {
			help += " (may be repeated)"
		}
		page += ".TP\n" + name + "\n" + help + "\n"
	}
	return page + `.SH EXIT STATUS
The program's own, or:
.TP
.B 124
It met the limit on wall or CPU time.
.TP
.B 125
jail itself failed or refused.
.TP
.BR 126 ", " 127
The program could not run, or was not found.
.TP
.B 128+N
Signal N ended it.
The limits on memory and output give 137.
` + environment + ".SH EXAMPLES\n.nf\n" + roff(jailExamples) + "\n.fi\n.SH SEE ALSO\n.BR jailctl (1)\n"
}

func jailctlPage(commands []Command) string {
	page := pageHead("jailctl", "check, review and manage jail's sandboxes", "COMMAND [ARG...]") + ".SH COMMANDS\n"
	for _, command := range commands {
		page += ".SS " + command.Name + "\n.nf\n" + roff(strings.TrimPrefix(command.Help, "Usage: ")) + "\n.fi\n"
	}
	return page + ".SH EXIT STATUS\n0 for success, 1 when the answer is no, and 125 for bad usage or a failure.\n" +
		environment + ".SH SEE ALSO\n.BR jail (1),\nfor the flags that some commands share with it.\n"
}
