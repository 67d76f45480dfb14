// Package selftest proves that a policy's layers hold on this host.
//
// Each check is a harmless attempt on a canary that the test sets up itself.
// It is made twice: unconfined, where it must succeed, and in a sandbox, where
// it must not. The program that makes it is jailctl, through [Probe].
package selftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

// A check belongs to the layer that alone stops its attempt, or to one of these.
const (
	base   nsjail.Layer = "base"   // the launcher itself, or several layers at once
	limits nsjail.Layer = "limits" // with a cgroup or with its substitutes
)

// A Report is the outcome of every check.
type Report struct {
	Schema int           `json:"schema"`
	OK     bool          `json:"ok"`
	Layers nsjail.Layers `json:"layers"`
	Checks []Outcome     `json:"checks"`
	// Skipped checks prove nothing here, and count neither way.
	Skipped []Outcome `json:"skipped"`
}

// An Outcome says whether the sandbox stopped one attempt.
type Outcome struct {
	Name  string       `json:"name"`
	Layer nsjail.Layer `json:"layer"`
	OK    bool         `json:"ok"`
	// Detail is what stopped the attempt, or why the check failed or was skipped.
	Detail string `json:"detail"`
}

// A verdict is how one attempt went.
type verdict struct {
	// Stopped is what stopped it, and is empty if it got through.
	Stopped string
	// Lost is why nothing is known.
	Lost string
}

func verdictOf(err error) verdict {
	if err != nil {
		return verdict{Stopped: err.Error()}
	}
	return verdict{}
}

// A suite is one run of the self-test.
type suite struct {
	ctx    context.Context
	policy nsjail.Policy
	report Report
}

// Run makes every check under a policy. An error means that no sandbox could be tested.
func Run(ctx context.Context, policy nsjail.Policy) (*Report, error) {
	if policy.Session != "" {
		return nil, errors.New("--session: the self-test needs sandboxes of its own; give it the flags that started the session")
	}
	// The test leaves nothing behind, and is not what a scan is for.
	policy.Keep, policy.OutDir, policy.Scan = false, "", false
	if policy.Audit == "" {
		policy.Audit = "off"
	}
	s := &suite{ctx: ctx, policy: policy, report: Report{Schema: 1, Checks: []Outcome{}, Skipped: []Outcome{}}}
	if policy.Isolation == "wasm" {
		if err := s.tryModules(); err != nil {
			return nil, err
		}
		// The other checks are of the native sandbox around the engine, as a bug in it would meet them.
		s.policy.Isolation = "native"
	}
	for _, part := range []func() error{s.tryAttempts, s.watchFromOutside, s.tryLimits} {
		if err := errors.Join(part(), ctx.Err()); err != nil {
			return nil, err
		}
	}
	s.report.Layers.Isolation = cmp.Or(policy.Isolation, "native")
	order := []nsjail.Layer{wasmLevel, base, nsjail.Namespaces, nsjail.Landlock, nsjail.Seccomp, nsjail.Cgroup, limits}
	slices.SortStableFunc(s.report.Checks, func(a, b Outcome) int { return slices.Index(order, a.Layer) - slices.Index(order, b.Layer) })
	s.report.OK = len(s.report.Checks) > 0 && s.report.failures() == 0
	return &s.report, nil
}

func (s *suite) waives(layer nsjail.Layer) bool { return slices.Contains(s.policy.Without, layer) }

func (s *suite) native() bool { return s.policy.Isolation == "" || s.policy.Isolation == "native" }

// judge records a check from its attempt unconfined and its attempt in the sandbox.
func (s *suite) judge(name string, layer nsjail.Layer, control, confined verdict) {
	outcome := Outcome{Name: name, Layer: layer}
	switch {
	case confined.Lost != "":
		outcome.Detail = "no verdict: " + confined.Lost
	case confined.Stopped == "":
		outcome.Detail = "the attempt succeeded"
	case control.Lost != "":
		outcome.Detail = "no verdict from the control: " + control.Lost
	case control.Stopped != "":
		s.skip(name, layer, "it fails unconfined too: "+control.Stopped)
		return
	default:
		outcome.OK, outcome.Detail = true, confined.Stopped
	}
	s.report.Checks = append(s.report.Checks, outcome)
}

func (s *suite) skip(name string, layer nsjail.Layer, why string) {
	s.report.Skipped = append(s.report.Skipped, Outcome{Name: name, Layer: layer, Detail: why})
}

func (r *Report) failures() (count int) {
	for _, check := range r.Checks {
		if !check.OK {
			count++
		}
	}
	return count
}

// Print writes the report as a table.
func (r *Report) Print(w io.Writer) {
	row := func(mark string, check Outcome, detail string) {
		fmt.Fprintf(w, "%-5s %-11s %s\n", mark, check.Layer, report.Printable(check.Name+detail))
	}
	for _, check := range r.Checks {
		if check.OK {
			row("ok", check, "")
		} else {
			row("FAIL", check, " ("+check.Detail+")")
		}
	}
	for _, check := range r.Skipped {
		row("skip", check, " ("+check.Detail+")")
	}
	fmt.Fprintf(w, "\n%d held, %d failed, %d skipped\n", len(r.Checks)-r.failures(), r.failures(), len(r.Skipped))
}
