package nsjail

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/nsjail/state"
)

// A report is the result and the log records of one run or session, while they are being made.
type report struct {
	cmd      *Cmd
	ctx      context.Context
	recorder *sandbox.Recorder
	log      *audit.Log
	logTried bool

	// result and err are final once done is closed.
	result Result
	err    error
	done   chan struct{}
}

func newReport(cmd *Cmd) *report {
	return &report{
		cmd: cmd, ctx: cmp.Or(cmd.ctx, context.Background()), recorder: &sandbox.Recorder{OnWarning: cmd.Warn},
		result: newResult(), done: make(chan struct{}),
	}
}

func newResult() Result {
	return Result{
		Schema: 1, ID: fmt.Sprintf("%016x", rand.Uint64()),
		LimitsHit: []string{}, Enforcement: map[string]string{}, Denials: []Denial{}, Warnings: []string{},
		Changes: []Change{}, Outputs: []Output{}, Connections: []Connection{},
		Layers: Layers{Isolation: "native", Namespaces: []string{}, Seccomp: "none", Cgroup: "none"},
	}
}

// try stops at the first step that fails, or once the context is done.
func (r *report) try(steps []func() error) error {
	for _, step := range steps {
		if err := r.ctx.Err(); err != nil {
			return err
		} else if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// markLast comes before anything can refuse or kill a run that was asked to keep.
func (r *report) markLast() error {
	if !r.cmd.Policy.Keep {
		return nil
	}
	r.cmd.Policy.From = kept.Pin(r.cmd.Policy.From)
	if err := kept.MarkLast(r.result.ID); err != nil {
		return fmt.Errorf("--keep: %w", err)
	}
	return nil
}

func exportLimits(l plan.Limits) Limits {
	return Limits{
		MemoryBytes: l.MemoryBytes, CPUs: l.CPUs, Pids: l.Pids, DiskBytes: l.DiskBytes,
		TimeoutMS: plan.Milliseconds(l.Timeout), CPUTimeMS: plan.Milliseconds(l.CPUTime), MaxOutputBytes: l.OutputBytes,
	}
}

func (r *report) noteStart(started sandbox.Started, limits plan.Limits) {
	r.result.Layers, r.result.Enforcement = Layers(started.Layers), limits.Enforcement(started.Lacks)
	r.result.Layers.Namespaces = append([]string{}, started.Layers.Namespaces...)
}

func (r *report) noteOutput(captured [3]string) {
	r.result.Stdout, r.result.Stderr = captured[1], captured[2]
	if !utf8.ValidString(r.result.Stdout) {
		r.result.StdoutBase64 = []byte(r.result.Stdout)
	}
	if !utf8.ValidString(r.result.Stderr) {
		r.result.StderrBase64 = []byte(r.result.Stderr)
	}
}

// noteExit completes an exit with the state of the context, and takes its figures.
func (r *report) noteExit(exit *sandbox.Exit, began time.Time) {
	exit.Cancelled = context.Cause(r.ctx)
	// PID 1 does not wait for us to start the program, so on a busy host our own clock starts late.
	r.result.WallMS, r.result.CPUMS = plan.Milliseconds(max(exit.At.Sub(began), exit.Lasted)), plan.Milliseconds(exit.Usage.CPUTime)
	r.result.PeakMemoryBytes, r.result.Truncated = exit.Usage.PeakBytes, exit.Truncated
	if exit.Stalled && exit.Cancelled == nil {
		r.recorder.Warn("nobody read the last of the program's output within the time limit, so it was dropped")
	}
	if exit.RanOn {
		r.recorder.Warn("the program was killed, because it ran on while jail was suspended and could not keep its limits")
	}
}

// conclude fills the result in from the verdict and the record, and logs it.
func (r *report) conclude(verdict sandbox.Verdict) {
	result, record := &r.result, r.recorder.Record()
	result.Status, result.ExitCode, result.Signal, result.Trap = Status(verdict.Status), verdict.ExitCode, verdict.Signal, verdict.Trap
	result.LimitsHit, result.Warnings = append(result.LimitsHit, verdict.LimitsHit...), append(result.Warnings, record.Warnings...)
	result.Denials, result.Changes, result.ChangesOmitted = convert(record.Denials, toDenial), convert(record.Changes, toChange), record.ChangesOmitted
	result.Outputs = convert(record.Outputs, func(o sandbox.Output) Output { return Output(o) })
	result.Connections = convert(record.Connections, func(c wire.Connection) Connection { return Connection(c) })
	r.err = verdict.Err
	if verdict.Status == sandbox.Failed {
		r.err, result.Error = exportError(verdict.Err, r.cmd.name()), verdict.Err.Error()
	}
	if r.log == nil {
		return
	}
	if err := r.logEnd(); err != nil {
		warning := "the end of this run is not logged: " + err.Error()
		r.recorder.Warn(warning)
		result.Warnings = append(result.Warnings, warning)
	}
}

func toDenial(denial wire.Denial) Denial    { return Denial(denial) }
func toChange(change sandbox.Change) Change { return Change(change) }

// convert never returns nil, which JSON would print as null.
func convert[From, To any](list []From, each func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = each(item)
	}
	return converted
}

// logStart records the start of a run that has been resolved.
func (r *report) logStart(d *draft) error {
	r.logTried = true
	if r.cmd.Policy.Audit == audit.Off {
		return nil
	} else if err := r.openLog(d); err != nil {
		return r.logFailed(err)
	}
	return nil
}

// openLog checks the log's path against d's shares, unless d is nil.
func (r *report) openLog(d *draft) error {
	name, err := audit.Path(r.cmd.Policy.Audit)
	if err == nil && r.cmd.Policy.Audit == "" {
		_, err = state.Log.Make()
	}
	inShare := false
	if err == nil && d != nil && d.namesHostFiles() {
		inShare, err = d.mounts.CheckLog(name)
	}
	command := r.cmd.Args
	if secrets := r.cmd.Policy.Secrets; len(secrets) > 0 {
		command = audit.WithoutKeys(command, secrets)
	}
	if err == nil {
		r.log, err = audit.Begin(name, r.result.ID, inShare, command, &r.cmd.Policy, r.result.Limits)
	}
	return err
}

// logEnd logs the result without its output, its secrets, or the ends of its long lists.
func (r *report) logEnd() error {
	result, p, omitted := r.result, &r.cmd.Policy, map[string]int{}
	redact := func(message string) string {
		return audit.Redact(message, p.Env, slices.Concat(p.AllowHosts, p.AddHosts))
	}
	result.Stdout, result.Stderr, result.StdoutBase64, result.StderrBase64 = "", "", nil, nil
	result.Warnings = convert(result.Warnings, redact)
	if result.Error != "" {
		result.Error = redact(result.Error)
	}
	result.Changes = cut(result.Changes, "changes", omitted)
	result.Outputs = convert(cut(result.Outputs, "outputs", omitted), withoutContent)
	return r.log.End(result, omitted)
}

func cut[T any](list []T, name string, omitted map[string]int) []T {
	const maxLogged = 1000
	if len(list) > maxLogged {
		omitted[name] = len(list) - maxLogged
	}
	return list[:min(len(list), maxLogged)]
}
