package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/option"
)

// Limits are the part of a policy that a job, or whoever submits it, may lower.
// Zero and [nsjail.Unlimited] lower nothing.
type Limits struct {
	Memory    int64         `json:"memory_bytes,omitempty"`
	CPUs      float64       `json:"cpus,omitempty"`
	Pids      int           `json:"pids,omitempty"`
	Disk      int64         `json:"disk_bytes,omitempty"`
	Timeout   time.Duration `json:"timeout_ns,omitempty"`
	CPUTime   time.Duration `json:"cpu_time_ns,omitempty"`
	MaxOutput int64         `json:"max_output_bytes,omitempty"`
}

// A Machine runs jobs here, under a policy that none of them can widen.
type Machine struct {
	policy  nsjail.Policy
	roots   Roots
	ceiling nsjail.Limits
	redact  *sandbox.Redactor
}

// NewMachine refuses a policy that would fail every job alike. say gets messages for the operator.
func NewMachine(policy nsjail.Policy, roots Roots, say func(string)) (*Machine, error) {
	switch {
	case policy.Session != "":
		return nil, errors.New("--session would let jobs see each other; drop it")
	case policy.OutDir != "":
		return nil, errors.New("--out would mix the files of all jobs; give each job \"outputs\": true instead")
	case len(policy.Publish) > 0:
		return nil, errors.New("--publish cannot serve many sandboxes on one port; drop it")
	}
	redact := sandbox.NewRedactor(&policy, say)
	// Building one sandbox and cancelling it checks the policy, and gives its limits with the defaults filled in.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	trial := sandbox.Command(ctx, policy, "true")
	trial.Policy.Audit = "off"
	err := trial.Prepare()
	cancel()
	result, _ := trial.Run()
	if err != nil {
		return nil, err
	}
	return &Machine{policy, roots, result.Limits, redact}, nil
}

// Prepare builds a job's sandbox, under the lowest of all the limits that apply.
// The caller must call run, which runs the job to its end.
func (m *Machine) Prepare(ctx context.Context, job *Job, asked Limits) (run func() *nsjail.Result) {
	if err := m.roots.Admit(job); err != nil {
		return func() *nsjail.Result { return job.Refuse(err) }
	}
	cmd := sandbox.Command(ctx, m.policy, job.argv[0], job.argv[1:]...)
	cmd.Foreign = true // NewMachine has checked the operator's own variables
	policy, ceiling := &cmd.Policy, m.ceiling
	warnings := slices.Concat(
		lower("--memory", &policy.Memory, ceiling.MemoryBytes, asked.Memory, job.memory),
		lower("--timeout", &policy.Timeout, report.Duration(ceiling.TimeoutMS), asked.Timeout, job.timeout),
		lower("--cpus", &policy.CPUs, ceiling.CPUs, asked.CPUs),
		lower("--pids", &policy.Pids, ceiling.Pids, asked.Pids),
		lower("--disk", &policy.Disk, ceiling.DiskBytes, asked.Disk),
		lower("--cpu-time", &policy.CPUTime, report.Duration(ceiling.CPUTimeMS), asked.CPUTime, job.cpuTime),
		lower("--max-output", &policy.MaxOutput, ceiling.MaxOutputBytes, asked.MaxOutput))
	job.amend(policy)
	if job.stdin != "" {
		cmd.Stdin = strings.NewReader(job.stdin)
	}
	_ = cmd.Prepare() // Run gives the error as a result
	return func() *nsjail.Result {
		result, err := cmd.Run()
		message := result.Error
		m.redact.Result(result, err)
		if setup, ok := errors.AsType[*nsjail.SetupError](err); ok && setup.Step == nsjail.StepChdir && path.IsAbs(job.cwd) {
			result.Error = message // the path in it is the job's own
		}
		result.Warnings = append(result.Warnings, warnings...)
		return result
	}
}

// amend adds to the operator's policy all but the job's limits.
func (j *Job) amend(policy *nsjail.Policy) {
	policy.Files, policy.CaptureOutputs = j.files, j.outputs
	policy.Env = slices.Concat(policy.Env, j.env)
	policy.Image, policy.From = cmp.Or(j.image, policy.Image), cmp.Or(j.from, policy.From)
	policy.Truncate = policy.Truncate || j.truncate
	if len(j.files) > 0 {
		policy.Dir = cmp.Or(policy.Dir, "/sandbox")
	}
	if path.IsAbs(j.cwd) {
		policy.Dir = j.cwd
	} else if j.cwd != "" {
		policy.Dir = path.Join(policy.Dir, j.cwd)
	}
}

// lower applies each request in turn, as a ceiling for the next. One that is
// too high gets a warning, and the job still runs.
func lower[T option.Number](flag string, limit *T, ceiling T, requests ...T) (warnings []string) {
	for _, request := range requests {
		if request <= 0 {
			continue
		}
		if lowered, ok := option.Lower(request, ceiling); ok {
			*limit, ceiling = lowered, lowered
		} else {
			warnings = append(warnings, fmt.Sprintf("a job asked for more than %s allows, and ran under that limit", flag))
		}
	}
	return warnings
}

// Runner runs up to parallel jobs at once. They start in order, and the sandboxes of
// the next few are built meanwhile.
func (m *Machine) Runner(parallel int) Runner {
	return func(ctx context.Context, jobs <-chan *Job, done func(*Job, *nsjail.Result)) error {
		// The live heap is so small that the collector would run every few jobs, and stop
		// all the others each time. Ballast is never touched, so only the added garbage is resident.
		const ballastBytes = 12 << 20
		defer runtime.KeepAlive(make([]byte, ballastBytes))
		var all sync.WaitGroup
		defer all.Wait()
		alive := make(chan struct{}, parallel+min(parallel, runtime.NumCPU()))
		running := make(chan struct{}, parallel)
		turn := make(chan struct{})
		close(turn)
		for {
			alive <- struct{}{}
			var job *Job
			select {
			case job = <-jobs:
			case <-ctx.Done():
			}
			if job == nil {
				return nil
			}
			mine, next := turn, make(chan struct{})
			turn = next
			all.Go(func() {
				run := m.Prepare(ctx, job, Limits{})
				<-mine
				running <- struct{}{}
				close(next)
				done(job, run())
				<-running
				<-alive
			})
		}
	}
}
