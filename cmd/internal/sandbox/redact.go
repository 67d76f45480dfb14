package sandbox

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/scanjob"
)

const redacted = "[withheld, since it names a host path; the operator has the rest]"

// A Redactor keeps the host's paths from whoever sends jobs or tool calls, who
// may know only the shares. The operator is told what it leaves out.
type Redactor struct {
	known []string
	say   func(string)

	mutex    sync.Mutex
	reported map[string]bool
}

// NewRedactor also turns off the policy's Trace, which does nothing but report host paths.
func NewRedactor(policy *nsjail.Policy, say func(string)) *Redactor {
	if policy.Trace {
		policy.Trace = false
		say("--trace is ignored, since it would tell others what is on this host; trace the command with jail itself")
	}
	r := &Redactor{known: []string{"/sandbox", "/proc", "/sys", "/dev", policy.Dir}, say: say, reported: map[string]bool{}}
	for _, share := range slices.Concat(policy.ReadOnly, policy.Writable, policy.CopyOnWrite, policy.Inputs) {
		source, _ := filepath.Abs(share.Source)
		resolved, _ := filepath.EvalSymlinks(source)
		r.known = append(r.known, source, resolved, share.Target)
	}
	r.known = slices.DeleteFunc(r.known, func(name string) bool { return !filepath.IsAbs(name) })
	return r
}

var pathStart = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(^|[\s(='])/`) })

// Text ends a message at the first path outside the shares. Nothing after
// that is kept, since a path may hold spaces and so has no sure end.
func (r *Redactor) Text(message string) string {
	for _, found := range pathStart().FindAllStringIndex(message, -1) {
		if start := found[1] - 1; !r.isKnown(message[start:]) {
			r.reportOnce(message)
			return message[:start] + redacted
		}
	}
	return message
}

func (r *Redactor) isKnown(text string) bool {
	return slices.ContainsFunc(r.known, func(top string) bool {
		rest, found := strings.CutPrefix(text, strings.TrimSuffix(top, "/"))
		return found && (rest == "" || strings.ContainsAny(rest[:1], "/ :;,)'"))
	})
}

func (r *Redactor) reportOnce(message string) {
	const maxReported = 256 // bounds the messages that are remembered
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if len(r.reported) == maxReported {
		clear(r.reported)
	}
	if !r.reported[message] {
		r.reported[message] = true
		r.say(message)
	}
}

// Error redacts a run's error message, unless its cause speaks only of what is inside the sandbox.
// It goes by type, since a job could name its program after the start of another message.
func (r *Redactor) Error(message string, cause error) string {
	setup, failed := errors.AsType[*nsjail.SetupError](cause)
	if failed && setup.Step == nsjail.StepExec || errors.As(cause, new(*nsjail.ExecError)) || errors.Is(cause, scanjob.ErrRefused) {
		return message
	}
	return r.Text(message)
}

// Result redacts all that jail itself says in a result, which came with err.
func (r *Redactor) Result(result *nsjail.Result, err error) {
	result.Error = r.Error(result.Error, err)
	if filepath.IsAbs(result.Layers.Seccomp) && !r.isKnown(result.Layers.Seccomp) {
		result.Layers.Seccomp = "file"
	}
	for _, messages := range [][]string{result.Warnings, result.Layers.Unconfined} {
		for i, message := range messages {
			messages[i] = r.Text(message)
		}
	}
}
