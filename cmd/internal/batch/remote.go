package batch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail"
)

// truncateField carries the submitter's --truncate to a worker. It goes in the job itself, because
// every release refuses a job's unknown field, while release 0.1.0 ignores any other in a request.
const truncateField = "--truncate"

// ForWorker returns the text of a valid job, for [ParseQueued].
func (j *Job) ForWorker(truncate bool) []byte {
	if !truncate {
		return j.Text
	}
	return slices.Concat([]byte(`{"`+truncateField+`":true,`), j.Text[len("{"):])
}

// ParseQueued is [Parse] for a worker.
func ParseQueued(line int, text []byte) *Job {
	job := &Job{Line: line, Text: text}
	job.Err = job.parse(true)
	return job
}

// BlameOldWorker rewords a worker's refusal of a field in a job that is valid here.
func (j *Job) BlameOldWorker(result *nsjail.Result) {
	line := fmt.Sprintf("line %d: ", j.Line)
	if rest, found := strings.CutPrefix(result.Error, line+unknownField); found {
		field, _, _ := strings.Cut(rest, ";")
		result.Error = line + "the worker that took this job is too old for " + field + ", and did not run it; upgrade the workers, or give the newer ones a --nats-queue of their own"
	}
}
