// Package selftest proves that a policy's layers hold on this host.
//
// Each check is a harmless attempt on a canary that the test sets up itself.
// It is made twice: as a control, where it must succeed, and in a sandbox, where
// it must meet the very refusal that its layer gives. The program that makes it
// is jailctl, through [Probe].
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
	base      nsjail.Layer = "base"   // the launcher itself, or several layers at once
	limits    nsjail.Layer = "limits" // with a cgroup or with its substitutes
	secrets   nsjail.Layer = "secrets"
	git       nsjail.Layer = "git"
	sessions  nsjail.Layer = "session"
	gateway   nsjail.Layer = "gateway"
	wasmLevel nsjail.Layer = "wasm" // the checks that a module makes
)

// A suite is one run of the self-test.
type suite struct {
	ctx    context.Context
	policy nsjail.Policy
	kind   sandboxKind
	report Report
	// pid1Building is the status of each thread of a PID 1 that has yet to confine itself.
	pid1Building []string
}

// Run makes every check under a policy. An error means that no sandbox could be tested.
func Run(ctx context.Context, policy nsjail.Policy) (*Report, error) {
	if policy.Session != "" {
		return nil, errors.New("--session: the self-test needs sandboxes of its own; give it the flags that started the session")
	}
	// The test must leave no files on the host, and --scan has nothing to read.
	policy.Keep, policy.OutDir, policy.Scan = false, "", false
	policy.Audit = cmp.Or(policy.Audit, "off")
	s := &suite{ctx: ctx, policy: policy, report: Report{Schema: 1, Checks: []Outcome{}, Skipped: []Outcome{}}}
	s.kind = sandboxKind{level: cmp.Or(policy.Isolation, "native"), bare: s.waives(nsjail.Namespaces)}
	if s.kind.level == "wasm" {
		if err := s.tryModules(); err != nil {
			return nil, err
		}
		// The other checks are of the native sandbox around the engine, as a bug in it would meet them.
		s.policy.Isolation = "native"
	}
	// A killed supervisor leaves its cgroup for a later run to remove, so that step is not the last.
	for _, step := range []func() error{
		s.tryAttempts, s.watchFromOutside, s.killSupervisor, s.tryParts, s.trySession, s.tryLimits,
	} {
		if err := errors.Join(step(), ctx.Err()); err != nil {
			return nil, err
		}
	}
	s.report.Layers.Isolation = s.kind.level
	order := []nsjail.Layer{wasmLevel, base, nsjail.Namespaces, nsjail.Landlock, nsjail.Seccomp, nsjail.Cgroup, limits, secrets, git, sessions, gateway}
	for _, list := range [][]Outcome{s.report.Checks, s.report.Skipped} {
		slices.SortStableFunc(list, func(a, b Outcome) int { return slices.Index(order, a.Layer) - slices.Index(order, b.Layer) })
	}
	s.report.OK = len(s.report.Checks) > 0 && s.report.failures() == 0
	return &s.report, nil
}

func (s *suite) waives(layer nsjail.Layer) bool { return slices.Contains(s.policy.Without, layer) }

// layersOnly is the policy less the user's files, image, hosts and limits, for
// a check that brings its own.
func (s *suite) layersOnly() nsjail.Policy {
	p := s.policy
	p = nsjail.Policy{Isolation: p.Isolation, VMM: p.VMM, Seccomp: p.Seccomp, Without: p.Without, Require: p.Require, AllowSecrets: p.AllowSecrets, Audit: "off"}
	if s.kind.microVM() {
		p.CPUs = 1 // each further vCPU lengthens the boot
	}
	return p
}

// A sandboxKind describes the sandbox under test, which decides what refuses an attempt and how.
type sandboxKind struct {
	level string
	// bare says that it has no namespaces.
	bare bool
	// landlockABI is 0 without Landlock.
	landlockABI int
}

func (k sandboxKind) gVisor() bool { return k.level == "gvisor" }

func (k sandboxKind) microVM() bool { return k.level == "microvm" }

// guest says that the program has a kernel of its own, whose processes the host cannot see.
func (k sandboxKind) guest() bool { return k.gVisor() || k.microVM() }

// either picks the refusal that namespaces give, or that of the layer which replaces them.
func (k sandboxKind) either(namespaced, bare refusal) refusals {
	return refusals{choose(k.bare, bare, namespaced)}
}

// othersInProc is the refusal to open what /proc has of another user's process. A microVM's hides it.
func (k sandboxKind) othersInProc() refusals {
	return choose(k.microVM(), refusals{"ENOENT"}, refusals{"EACCES"})
}

// needsNamespaces and needsLinuxSandbox say why a feature cannot be checked in this sandbox, or are empty.
func (k sandboxKind) needsNamespaces() string { return choose(k.bare, "it needs namespaces", "") }

func (k sandboxKind) needsLinuxSandbox() string {
	return choose(k.level == "wasm", "wasm has no sessions and no network", k.needsNamespaces())
}

func choose[T any](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}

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
	// Wants are the refusals that the check accepts.
	Wants refusals `json:"wants,omitempty"`
}

func (r *Report) failures() (count int) {
	for _, check := range r.Checks {
		if !check.OK {
			count++
		}
	}
	return count
}

func (r *Report) Print(w io.Writer) {
	row := func(mark string, check Outcome) {
		detail := choose(check.OK, "", " ("+check.Detail+")")
		fmt.Fprintf(w, "%-5s %-11s %s\n", mark, check.Layer, report.Printable(check.Name+detail))
	}
	for _, check := range r.Checks {
		row(choose(check.OK, "ok", "FAIL"), check)
	}
	for _, check := range r.Skipped {
		row("skip", check)
	}
	fmt.Fprintf(w, "\n%d held, %d failed, %d skipped\n", len(r.Checks)-r.failures(), r.failures(), len(r.Skipped))
}
