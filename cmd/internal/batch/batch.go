package batch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

// A Runner calls done once for each job, from any goroutine, and returns when
// jobs is closed and all are done, or when ctx ends.
type Runner func(ctx context.Context, jobs <-chan *Job, done func(*Job, *nsjail.Result)) error

// A Batch turns lines of jobs into lines of results, in the order that they finish.
type Batch struct {
	Input  io.Reader
	Output io.Writer
	Runner Runner
	// Finished, if set, are the jobs to skip.
	Finished *Finished
	// Roots, if there are any, refuse jobs before the Runner, which has its own, gets them.
	Roots    Roots
	Progress *Progress
}

// Run returns once every line has its result. If ctx ends first, the jobs that
// were cut short get none, so that a resumed batch runs them.
func (b *Batch) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var writing sync.Mutex
	var closed bool
	done := func(job *Job, result *nsjail.Result) {
		writing.Lock()
		defer writing.Unlock()
		if closed || result.Status == nsjail.StatusCancelled {
			return
		}
		err := b.Progress.record(result, func() error { return writeResult(b.Output, job, result) })
		if err != nil {
			closed = true
			cancel(fmt.Errorf("write a result: %w", err))
		}
	}

	// Nothing waits for the reader once ctx ends: it may be stuck on a terminal or a pipe.
	jobs, readErr := make(chan *Job), make(chan error, 1)
	go func() {
		defer close(jobs)
		readErr <- readJobs(b.Input, func(job *Job) bool {
			if job.Err == nil && len(b.Roots) > 0 {
				job.Err = b.Roots.Admit(job)
			}
			if b.Finished.has(job) {
				b.Progress.skipped.Add(1)
			} else if job.Err != nil {
				done(job, job.Refuse(job.Err))
			} else {
				select {
				case jobs <- job:
				case <-ctx.Done():
				}
			}
			return ctx.Err() == nil
		})
	}()
	err := b.Runner(ctx, jobs, done)

	writing.Lock()
	defer writing.Unlock()
	closed = true
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	return <-readErr
}

// A Result is a line of output, but for the job's meta.
type Result struct {
	Job  json.RawMessage `json:"job"`
	Line int             `json:"line"`
	*nsjail.Result
}

// writeResult writes one line of output.
func writeResult(w io.Writer, job *Job, result *nsjail.Result) error {
	var line bytes.Buffer
	err := report.JSON(&line, Result{job.ID, job.Line, result})
	if err != nil {
		return err
	}
	if job.meta != nil { // the encoder would take the spaces out
		line.Truncate(line.Len() - len("}\n"))
		// A carriage return, which JSON has only as a space, ends a line for many readers.
		fmt.Fprintf(&line, `,"meta":%s}`+"\n", bytes.ReplaceAll(job.meta, []byte("\r"), nil))
	}
	_, err = line.WriteTo(w)
	return err
}
