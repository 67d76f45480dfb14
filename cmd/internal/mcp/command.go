package mcp

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/nsjail"
)

type commandInput struct {
	Command    string  `json:"command" jsonschema:"a command line for bash"`
	Timeout    float64 `json:"timeout,omitempty" jsonschema:"seconds after which to stop it, if sooner than the operator's limit"`
	Cwd        string  `json:"cwd,omitempty" jsonschema:"the folder to run it in: absolute, or relative to the working folder"`
	Background bool    `json:"background,omitempty" jsonschema:"return at once, with an id for the job tool"`
}

func runCommand(ctx context.Context, b *box, in commandInput) (*sdk.CallToolResult, *outcome, error) {
	const maxScriptBytes = 128<<10 - 1 // what Linux allows in one argument
	if len(in.Command) > maxScriptBytes {
		return nil, nil, errors.New("a command must be under 128 KiB; save it with write_file and run that")
	} else if in.Background {
		return startJob(b, in)
	}
	stdout, stderr := clip{maxBytes: b.truncateAt}, clip{maxBytes: b.truncateAt}
	cmd := b.shell(ctx, b.timeout(in.Timeout), in)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Start() // finish gives the error as a result
	o := newOutcome(b.finish(cmd), &stdout, &stderr)
	if o.Status == nsjail.StatusExited && o.ExitCode == 1 && o.Stderr == "" && endsInSearch().MatchString(in.Command) && reachesItsEnd(in.Command) {
		o.expected, o.Notes = true, append(o.Notes, "From a search or a comparison, that means only that nothing matched.")
	}
	return o.toolResult(), o, nil
}

func (b *box) shell(ctx context.Context, timeout time.Duration, in commandInput) *nsjail.Cmd {
	const (
		bestShell = `command -v bash >/dev/null && exec bash -c -- "$0" bash; exec sh -c -- "$0" sh`
		enter     = resolvePath + `cd "$f" 2>/dev/null || { echo "cwd: $1 is not a folder that can be entered" >&2; exit 125; }; `
	)
	argv := []string{"/bin/sh", "-c", bestShell, in.Command}
	if in.Cwd != "" {
		argv = []string{"/bin/sh", "-c", enter + bestShell, in.Command, in.Cwd}
	}
	cmd := b.command(ctx, timeout, "", argv...)
	cmd.Policy.MaxOutput = b.maxOutput
	return cmd
}

// reachesItsEnd reports whether the exit code must be the last program's, and not that of a test that failed before it.
// A cd that fails says so on stderr.
func reachesItsEnd(command string) bool {
	command = regexp.MustCompile(`\bcd\s[^;&|\n]*&&`).ReplaceAllString(command, "")
	return !regexp.MustCompile(`&&|\bset\s+-|\b(exit|exec)\b`).MatchString(command)
}

// endsInSearch matches a command line whose last program exits with 1 to answer no, and with 2 to fail.
var endsInSearch = sync.OnceValue(func() *regexp.Regexp {
	const (
		start     = `(^|[;&|\n])\s*(\w+=\S*\s+)*(\S*/)?`
		program   = `([efzp]?grep|rg|git\s+grep|diff|cmp)[ \t]`
		arguments = `([^;&|\n'"\\]|'[^']*'|"(\\.|[^"\\])*"|\\(.|\n)|>&)*`
	)
	return regexp.MustCompile(start + program + arguments + `[;\s]*$`)
})
