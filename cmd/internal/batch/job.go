// Package batch runs a stream of jobs, each in a fresh sandbox.
package batch

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/seccomp/textfile"
)

const (
	// MaxJobBytes bounds a line of input.
	MaxJobBytes = 16 << 20
	maxIDBytes  = 1024
)

// A Job is one line of input.
type Job struct {
	// ID is a JSON string or number, or nil if the line gave none.
	ID   json.RawMessage
	Line int
	// Text is the line itself.
	Text []byte
	// Err says why the line is not a valid job.
	Err error

	// meta is any JSON value, which goes back with the result.
	meta              json.RawMessage
	argv, env         []string
	cwd, stdin        string
	files             map[string]string
	timeout, cpuTime  time.Duration
	memory            int64
	image, from       string
	outputs, truncate bool
}

// Parse reads one line. A bad one keeps its ID where that can be read.
func Parse(line int, text []byte) *Job {
	job := &Job{Line: line, Text: text}
	job.Err = job.parse(false)
	return job
}

// Refuse is the result of a job that was not run.
func (j *Job) Refuse(err error) *nsjail.Result {
	return nsjail.Refusal(fmt.Errorf("line %d: %w", j.Line, err))
}

func (j *Job) parse(queued bool) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(j.Text, &fields); err != nil || fields == nil {
		problem := "not a JSON object"
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			problem = fmt.Sprintf("not JSON (%v, at byte %d)", syntax, syntax.Offset)
		}
		return errors.New(problem + `; write each job on one line, like {"id": "a", "argv": ["echo", "hi"]}`)
	}
	if utf8.Valid(fields["meta"]) {
		j.meta = fields["meta"]
	}
	if queued && string(fields[truncateField]) == "true" {
		j.truncate = true
		delete(fields, truncateField)
	}
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	if id := fields["id"]; id != nil {
		if len(id) > maxIDBytes || !bytes.ContainsAny(id[:1], `"-0123456789`) {
			return fmt.Errorf(`"id" must be a string or a number, of at most %d bytes`, maxIDBytes)
		}
		j.ID = bytes.ToValidUTF8(id, []byte("\ufffd"))
	}
	if !utf8.Valid(j.Text) {
		return errors.New("not UTF-8; save the file as UTF-8, and send binary data as base64")
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if err := j.parseField(name, fields[name]); err != nil {
			return err
		}
	}
	if len(j.argv) == 0 {
		return errors.New(`"argv" is missing or empty; give the program and its arguments, like ["python3", "main.py"]`)
	}
	return nil
}

// readJobs calls each with the job on every line that is not blank, until it returns false.
func readJobs(input io.Reader, each func(*Job) bool) error {
	reader := bufio.NewReaderSize(textfile.NewReader(input), 64<<10)
	for line := 1; ; line++ {
		text, whole, err := readLine(reader)
		if err != nil && err != io.EOF {
			return fmt.Errorf("read line %d of the jobs: %w", line, err)
		}
		// Files joined with cat have their BOMs in the middle, and DOS ends a file with Ctrl-Z.
		text = bytes.Trim(text, "\ufeff\x1a \t\r\n")
		var job *Job
		if !whole || len(text) > MaxJobBytes {
			job = &Job{ID: leadingID(text), Line: line, Err: fmt.Errorf("the job is over the limit of %d MiB; share large files with --ro", MaxJobBytes>>20)}
		} else if len(text) > 0 {
			job = Parse(line, text)
		}
		if job != nil && !each(job) || err == io.EOF {
			return nil
		}
	}
}

// readLine consumes a line of any length, and keeps little more than a job may hold.
func readLine(reader *bufio.Reader) (text []byte, whole bool, err error) {
	for whole = true; ; {
		chunk, err := reader.ReadSlice('\n')
		whole = whole && len(text) <= MaxJobBytes+len("\r")
		if whole {
			text = append(text, chunk...)
		}
		if err != bufio.ErrBufferFull {
			return text, whole, err
		}
	}
}

// leadingID is the ID of a job that was cut short, if that is its first field.
func leadingID(text []byte) []byte {
	head, _, _ := bytes.Cut(text[:min(len(text), maxIDBytes)], []byte(","))
	return Parse(0, append(bytes.Clone(head), '}')).ID
}
