package mcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/nsjail"
)

// maxJobs bounds those that are remembered. The oldest that has ended makes way for a new one.
const maxJobs = 64

const statusRunning nsjail.Status = "running"

// jobs are a sandbox's background commands, oldest first.
type jobs struct {
	mutex   sync.Mutex
	all     []*job
	started int
}

type job struct {
	id, command    string
	began          time.Time
	stop           context.CancelFunc
	stdout, stderr unread
	// result is set once ended is closed.
	ended  chan struct{}
	result *nsjail.Result
}

// unread is what a stream has had since it was last taken.
type unread struct {
	mutex sync.Mutex
	clip  clip
}

func (u *unread) Write(data []byte) (int, error) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return u.clip.Write(data)
}

func (u *unread) take() *clip {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	taken := u.clip
	u.clip = clip{maxBytes: taken.maxBytes}
	return &taken
}

func (js *jobs) add(j *job) error {
	js.mutex.Lock()
	defer js.mutex.Unlock()
	if len(js.all) == maxJobs {
		oldest := slices.IndexFunc(js.all, func(old *job) bool { return isClosed(old.ended) })
		if oldest < 0 {
			return fmt.Errorf("%d jobs are running, which is the limit; stop one with the job tool", maxJobs)
		}
		js.all = slices.Delete(js.all, oldest, oldest+1)
	}
	js.started++
	j.id, js.all = strconv.Itoa(js.started), append(js.all, j)
	return nil
}

func (js *jobs) list() []*job {
	js.mutex.Lock()
	defer js.mutex.Unlock()
	return slices.Clone(js.all)
}

func startJob(b *box, in commandInput) (*sdk.CallToolResult, *outcome, error) {
	timeout := b.timeout(in.Timeout)
	if in.Timeout <= 0 && b.server.policy.Timeout == 0 {
		timeout = 0 // the default limit is for calls, and would end a server
	}
	ctx, stop := context.WithCancel(context.Background())
	j := &job{command: fmt.Sprintf("%.200s", in.Command), began: time.Now(), stop: stop, ended: make(chan struct{})}
	j.stdout.clip.maxBytes, j.stderr.clip.maxBytes = b.truncateAt, b.truncateAt
	if err := b.jobs.add(j); err != nil {
		stop()
		return nil, nil, err
	}
	cmd := b.shell(ctx, timeout, in)
	cmd.Stdout, cmd.Stderr = &j.stdout, &j.stderr
	err := cmd.Start()
	go func() {
		defer stop()
		j.result = b.finish(cmd)
		close(j.ended)
	}()
	if err != nil {
		<-j.ended
		o := j.outcome()
		return o.toolResult(), o, nil
	}
	o := j.running(&clip{}, &clip{}) // all its output is for the job tool
	return o.toolResult(), o, nil
}

func (j *job) running(stdout, stderr *clip) *outcome {
	o := newOutcome(&nsjail.Result{Status: statusRunning, WallMS: time.Since(j.began).Seconds() * 1e3}, stdout, stderr)
	o.Job, o.Notes = j.id, append(o.Notes, "Job "+j.id+" is running. Read it, wait for it or stop it with the job tool.")
	return o
}

func (j *job) outcome() *outcome {
	if !isClosed(j.ended) {
		return j.running(j.stdout.take(), j.stderr.take())
	}
	o := newOutcome(j.result, j.stdout.take(), j.stderr.take())
	how := "has ended"
	if o.Status == nsjail.StatusCancelled {
		how, o.expected, o.Notes = "was stopped", true, []string{}
	}
	o.Job, o.Notes = j.id, append(o.Notes, "Job "+j.id+" "+how+".")
	return o
}

type jobInput struct {
	ID   string  `json:"id,omitempty" jsonschema:"as run_command gave it"`
	Wait float64 `json:"wait,omitempty" jsonschema:"the most seconds to wait for its end first"`
	Stop bool    `json:"stop,omitempty" jsonschema:"kill it, with all that it started"`
}

type jobOutput struct {
	outcome
	Jobs []jobSummary `json:"jobs,omitempty" jsonschema:"every job, if no id was given"`
}

type jobSummary struct {
	ID       string        `json:"id"`
	Command  string        `json:"command"`
	Status   nsjail.Status `json:"status"`
	ExitCode int           `json:"exit_code"`
}

func readJob(ctx context.Context, b *box, in jobInput) (*sdk.CallToolResult, *jobOutput, error) {
	all := b.jobs.list()
	i := slices.IndexFunc(all, func(j *job) bool { return j.id == in.ID })
	switch {
	case in == jobInput{}:
		return listJobs(all)
	case in.ID == "":
		return nil, nil, errors.New("stop and wait need an id; call job with no arguments to list them")
	case i < 0:
		return nil, nil, fmt.Errorf("there is no job %.40q; call job with no arguments to list them", in.ID)
	}
	j := all[i]
	if in.Wait > 0 {
		select {
		case <-j.ended:
		case <-time.After(b.timeout(in.Wait)):
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx) // its output stays unread
		}
	}
	if in.Stop {
		j.stop()
		<-j.ended
	}
	o := j.outcome()
	return o.toolResult(), &jobOutput{outcome: *o}, nil
}

func listJobs(all []*job) (*sdk.CallToolResult, *jobOutput, error) {
	out := &jobOutput{outcome: *newOutcome(&nsjail.Result{Status: nsjail.StatusExited}, &clip{}, &clip{})}
	var text strings.Builder
	for _, j := range all {
		summary, state := jobSummary{ID: j.id, Command: j.command, Status: statusRunning}, string(statusRunning)
		if isClosed(j.ended) {
			summary.Status, summary.ExitCode = j.result.Status, j.result.ExitCode
			state = fmt.Sprintf("%s, exit code %d", summary.Status, summary.ExitCode)
		}
		out.Jobs = append(out.Jobs, summary)
		fmt.Fprintf(&text, "%s (%s): %q\n", j.id, state, j.command)
	}
	if len(all) == 0 {
		text.WriteString("There are no jobs. Start one with run_command and background.")
	}
	return textResult(text.String()), out, nil
}
