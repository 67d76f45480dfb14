package manual

import (
	"fmt"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/option"
)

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
`

func jailPage(options []*option.Option) string {
	var page strings.Builder
	page.WriteString(pageHead("jail", "run a command in a disposable sandbox", jailUsage))
	page.WriteString(".SH DESCRIPTION\n" + roff(jailSummary) + `
Flags end at the first word that is not one.
.PP
A SIZE is binary, as in 512M or 1.5g.
A DUR is 500ms, 1m30s or a number of seconds.
0 lifts a limit, and each default is in parentheses.
.SH OPTIONS
`)
	group := ""
	for _, flag := range options {
		if flag.Group != group {
			group = flag.Group
			page.WriteString(".SS " + group + "\n")
		}
		page.WriteString(".TP\n")
		if flag.Short != "" {
			page.WriteString(`\fB\-` + flag.Short + `\fR, `)
		}
		page.WriteString(`\fB` + roff("--"+flag.Name) + `\fR`)
		if flag.Value != "" {
			page.WriteString(` \fI` + roff(flag.Value) + `\fR`)
		}
		page.WriteString("\n" + roff(flag.Help))
		if flags.Repeatable(flag) {
			page.WriteString(" (may be repeated)")
		}
		page.WriteString("\n")
	}
	page.WriteString(`.SH EXIT STATUS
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
` + environment)
	page.WriteString(".SH EXAMPLES\n.nf\n" + roff(jailExamples) + "\n.fi\n")
	return page.String() + ".SH SEE ALSO\n.BR jailctl (1)\n"
}

func jailctlPage(commands []Command) string {
	page := pageHead("jailctl", "check, review and manage jail's sandboxes", "COMMAND [ARG...]") + ".SH COMMANDS\n"
	for _, command := range commands {
		page += ".SS " + command.Name + "\n.nf\n" + roff(strings.TrimPrefix(command.Help, "Usage: ")) + "\n.fi\n"
	}
	return page + ".SH EXIT STATUS\n0 for success, 1 when the answer is no, and 125 for bad usage or a failure.\n" +
		environment + ".SH SEE ALSO\n.BR jail (1),\nfor the flags that some commands share with it.\n"
}
