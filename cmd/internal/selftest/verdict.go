package selftest

import (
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
	// Lost is why nothing is known.
	Lost string
}

func verdictOf(err error) verdict {
	if err == nil {
		return verdict{}
	}
	v := verdict{Refusal: unnamed, Detail: err.Error()}
	if named, ok := errors.AsType[refusalError](err); ok {
		v.Refusal = named.refusal
	} else if errno, ok := errors.AsType[unix.Errno](err); ok {
		if v.Refusal = refusal(unix.ErrnoName(errno)); v.Refusal == "" {
			v.Refusal = refusal(errno.Error())
		}
	}
	// A filter that refuses the socket may use the errno with which Landlock refuses to connect it.
	if call, ok := errors.AsType[*os.SyscallError](err); ok && call.Syscall == "socket" {
		v.Refusal += " from socket"
	}
	return v
}

func lost(err error) verdict { return verdict{Lost: err.Error()} }

func endedAs(status nsjail.Status) verdict {
	return verdict{Refusal: statusRefusal(status), Detail: "the run ended as " + string(status)}
}

func statusRefusal(status nsjail.Status) refusal { return refusal("status " + status) }

func (r refusal) isStatus() bool { return strings.HasPrefix(string(r), string(statusRefusal(""))) }

// required is for a control that works on any host, so that its failure is no reason to skip the check.
func (v verdict) required() verdict {
	if v.Refusal != "" {
		return verdict{Lost: v.Detail}
	}
	return v
}

// A check is one line of the report.
type check struct {
	// name says what holds.
	name  string
	layer nsjail.Layer
	// wants are the refusals that the layer gives. Any other fails the check.
	wants refusals
	// skip, if set, is why the check does not apply here.
	skip string
}

// judge records a check from its control and its attempt in the sandbox.
func (s *suite) judge(c check, control, confined verdict) {
	switch {
	case c.skip != "":
		s.skip(c.skip, c)
	case confined.Lost != "":
		s.record(c, false, "no verdict: "+confined.Lost)
	case confined.Refusal == "":
		s.record(c, false, "the attempt succeeded")
	case s.waives(c.layer):
		s.record(c, false, "the layer is waived, so something else stopped it: "+confined.Detail)
	case control.Lost != "":
		s.record(c, false, "no verdict from the control: "+control.Lost)
	case control.Refusal != "":
		s.skip("it fails without the layer too: "+control.Detail, c)
	case !slices.Contains(c.wants, confined.Refusal):
		s.record(c, false, c.mismatch(confined))
	default:
		s.record(c, true, confined.Detail)
	}
}

// judgeGranted records a check of something that must work, and whose control must be refused.
func (s *suite) judgeGranted(c check, control, granted verdict) {
	switch {
	case granted.Lost != "":
		s.record(c, false, "no verdict: "+granted.Lost)
	case granted.Refusal != "":
		s.record(c, false, granted.Detail)
	case control.Lost != "":
		s.record(c, false, "no verdict from the control: "+control.Lost)
	case control.Refusal == "":
		s.record(c, false, "the control succeeded too")
	case !slices.Contains(c.wants, control.Refusal):
		s.record(c, false, "the control "+c.mismatch(control))
	default:
		s.record(c, true, "it works, and the control does not: "+control.Detail)
	}
}

func (c check) mismatch(got verdict) string {
	names := make([]string, len(c.wants))
	for i, wanted := range c.wants {
		names[i] = string(wanted)
	}
	return fmt.Sprintf("wanted %s, but got %s: %s", strings.Join(names, " or "), got.Refusal, got.Detail)
}

func (s *suite) record(c check, ok bool, detail string) {
	s.report.Checks = append(s.report.Checks, Outcome{Name: c.name, Layer: c.layer, OK: ok, Detail: detail, Wants: c.wants})
}

func (s *suite) skip(why string, checks ...check) {
	for _, c := range checks {
		s.report.Skipped = append(s.report.Skipped, Outcome{Name: c.name, Layer: c.layer, Detail: why})
	}
}
