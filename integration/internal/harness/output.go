package harness

import (
	"fmt"
	"slices"
	"strings"
)

// Output is what a command printed and how it ended. Its Want methods can be chained; each marks
// the test as failed and lets it go on.
type Output struct {
	Stdout, Stderr string
	Code           int // as a shell reports it: 128+N for signal N; -1 while it runs

	cmd *Cmd
}

func (o Output) String() string {
	return fmt.Sprintf("command: %s\nstatus:  %d\nstdout:  %q\nstderr:  %q", o.cmd.label, o.Code, clip(o.Stdout), clip(o.Stderr))
}

func clip(s string) string {
	const keep = 1500
	if len(s) <= 2*keep {
		return s
	}
	return fmt.Sprintf("%s[%d more bytes]%s", s[:keep], len(s)-2*keep, s[len(s)-keep:])
}

func (o Output) want(ok bool, format string, args ...any) Output {
	o.cmd.caller.t.Helper()
	switch {
	case ok:
	case o.cmd.shown:
		o.cmd.caller.t.Errorf("also want "+format, args...)
	default:
		o.cmd.shown = true
		o.cmd.caller.t.Errorf("want %s\n%v", fmt.Sprintf(format, args...), o)
	}
	return o
}

// Want checks the exit status and every byte of stdout.
func (o Output) Want(code int, stdout string) Output {
	o.cmd.caller.t.Helper()
	return o.want(o.Code == code && o.Stdout == stdout, "status %d and stdout %q", code, clip(stdout))
}

// WantCode checks the exit status.
func (o Output) WantCode(code int) Output {
	o.cmd.caller.t.Helper()
	return o.want(o.Code == code, "status %d", code)
}

// WantLines checks the lines of stdout, ignoring blank space around each and around the whole.
func (o Output) WantLines(text string) Output {
	o.cmd.caller.t.Helper()
	return o.want(slices.Equal(lines(o.Stdout), lines(text)), "stdout lines %q", lines(text))
}

func lines(text string) []string {
	var trimmed []string
	for line := range strings.Lines(strings.TrimSpace(text)) {
		trimmed = append(trimmed, strings.TrimSpace(line))
	}
	return trimmed
}

// WantStdout checks that stdout contains every part.
func (o Output) WantStdout(parts ...string) Output {
	o.cmd.caller.t.Helper()
	return o.want(containsAll(o.Stdout, parts), "stdout to contain %q", parts)
}

// WantStderr checks that [Output.Messages] contains every part.
func (o Output) WantStderr(parts ...string) Output {
	o.cmd.caller.t.Helper()
	return o.want(containsAll(o.Messages(), parts), "stderr to contain %q", parts)
}

// WantQuiet checks that [Output.Messages] is empty.
func (o Output) WantQuiet() Output {
	o.cmd.caller.t.Helper()
	return o.want(o.Messages() == "", "nothing on stderr")
}

// WantRefusal checks that jail refused: status 125, nothing on stdout, and a message of its own
// that contains every part.
func (o Output) WantRefusal(parts ...string) Output {
	o.cmd.caller.t.Helper()
	said := o.Messages()
	ok := o.Code == 125 && o.Stdout == "" && strings.HasPrefix(said, "jail: ") && containsAll(said, parts)
	return o.want(ok, "status 125, no stdout, and a jail: message containing %q", parts)
}

// Messages returns stderr, less the warning that a caller with no cgroup gets on every run.
func (o Output) Messages() string {
	o.cmd.caller.t.Helper()
	var kept strings.Builder
	for line := range strings.Lines(o.Stderr) {
		warning := strings.HasPrefix(line, "jail: ") && strings.Contains(line, "--without cgroup silences")
		if !warning || o.cmd.caller.HasCgroup() {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

func containsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}
