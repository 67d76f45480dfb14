package selftest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
)

// A refusal names how an attempt was stopped: an errno, a signal, a status or a denial.
type refusal string

type refusals []refusal

const (
	// observed is the refusal of an attempt that met no error, and saw what the layer shows in place of the canary.
	observed refusal = "observation"
	// unnamed is any other error, which no check accepts.
	unnamed refusal = "error"
	// forbidden is the gateway's refusal, and denied the same where the result also lists it.
	forbidden refusal = "HTTP 403"
	denied    refusal = "HTTP 403 with a denial"
	throttled refusal = "throttling"
	heldBack  refusal = "held back"
)

// A refusalError is an error that names its refusal.
type refusalError struct {
	refusal
	text string
}

func (r refusalError) Error() string { return r.text }

func observe(format string, args ...any) error {
	return refusalError{observed, fmt.Sprintf(format, args...)}
}

// unexpected keeps the error of a step before an attempt from passing for the attempt's refusal.
func unexpected(err error) error { return refusalError{unnamed, err.Error()} }

// A verdict is how one attempt went. The zero value says that it got through.
type verdict struct {
	// Refusal is what stopped it, and Detail the same in words.
	Refusal refusal
	Detail  string
	// Inconclusive is why nothing is known.
	Inconclusive string
}

func verdictOf(err error) verdict {
	if err == nil {
		return verdict{}
	}
	v := verdict{Refusal: unnamed, Detail: err.Error()}
	if named, ok := errors.AsType[refusalError](err); ok {
		v.Refusal = named.refusal
	} else if errno, ok := errors.AsType[unix.Errno](err); ok {
		v.Refusal = refusal(cmp.Or(unix.ErrnoName(errno), errno.Error()))
	}
	// A filter that refuses the socket may use the errno with which Landlock refuses to connect it.
	if call, ok := errors.AsType[*os.SyscallError](err); ok && call.Syscall == "socket" {
		v.Refusal += " from socket"
	}
	return v
}

func inconclusive(err error) verdict { return verdict{Inconclusive: err.Error()} }

func endedAs(status nsjail.Status) verdict {
	return verdict{Refusal: statusRefusal(status), Detail: "the run ended as " + string(status)}
}

func statusRefusal(status nsjail.Status) refusal { return refusal("status " + status) }

func (r refusal) isStatus() bool { return strings.HasPrefix(string(r), string(statusRefusal(""))) }

// required is for a control that should work on any host. If it is refused, the check fails and is not skipped.
func (v verdict) required() verdict {
	if v.Refusal != "" {
		return verdict{Inconclusive: v.Detail}
	}
	return v
}

// A check is one line of the report.
type check struct {
	// name states the protection.
	name  string
	layer nsjail.Layer
	// expected are the refusals that the layer gives. Any other fails the check.
	expected refusals
	// skip, if set, is why the check does not apply here.
	skip string
}

// judge records a check from its control and its attempt in the sandbox.
func (s *suite) judge(c check, control, confined verdict) {
	switch {
	case c.skip != "":
		s.skip(c.skip, c)
	case confined.Inconclusive != "":
		s.record(c, false, "no verdict: "+confined.Inconclusive)
	case confined.Refusal == "":
		s.record(c, false, "the attempt succeeded")
	case s.waives(c.layer):
		s.record(c, false, "the layer is waived, so something else stopped it: "+confined.Detail)
	case control.Inconclusive != "":
		s.record(c, false, "no verdict from the control: "+control.Inconclusive)
	case control.Refusal != "":
		s.skip("it fails without the layer too: "+control.Detail, c)
	case !slices.Contains(c.expected, confined.Refusal):
		s.record(c, false, c.mismatch(confined))
	default:
		s.record(c, true, confined.Detail)
	}
}

// judgeEach records checks whose controls must work on any host.
func (s *suite) judgeEach(checks []check, control, confined []verdict) {
	for i, c := range checks {
		s.judge(c, control[i].required(), confined[i])
	}
}

// judgeGranted records a check of something that must work, and whose control must be refused.
func (s *suite) judgeGranted(c check, control, granted verdict) {
	switch {
	case granted.Inconclusive != "":
		s.record(c, false, "no verdict: "+granted.Inconclusive)
	case granted.Refusal != "":
		s.record(c, false, granted.Detail)
	case control.Inconclusive != "":
		s.record(c, false, "no verdict from the control: "+control.Inconclusive)
	case control.Refusal == "":
		s.record(c, false, "the control succeeded too")
	case !slices.Contains(c.expected, control.Refusal):
		s.record(c, false, "the control "+c.mismatch(control))
	default:
		s.record(c, true, "it works, and the control does not: "+control.Detail)
	}
}

func (c check) mismatch(got verdict) string {
	names := make([]string, len(c.expected))
	for i, expected := range c.expected {
		names[i] = string(expected)
	}
	return fmt.Sprintf("wanted %s, but got %s: %s", strings.Join(names, " or "), got.Refusal, got.Detail)
}

func (s *suite) record(c check, ok bool, detail string) {
	s.report.Checks = append(s.report.Checks, Outcome{Name: c.name, Layer: c.layer, OK: ok, Detail: detail, Wants: c.expected})
}

func (s *suite) skip(why string, checks ...check) {
	for _, c := range checks {
		s.report.Skipped = append(s.report.Skipped, Outcome{Name: c.name, Layer: c.layer, Detail: why})
	}
}
