package batch

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Finished are the jobs that a file of results already holds.
type Finished struct {
	// lines has, for each key, the input lines of its results that no job has matched yet.
	lines map[string][]int
	// moved has the line of each job that matched a result from another line.
	moved map[string]int
	// Errors counts the results that say that their job could not be run.
	Errors int
}

// Resume opens a file of results for appending, making it if need be. A last
// line that a crash cut short is removed.
func Resume(path string) (*os.File, *Finished, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, nil, fmt.Errorf("--resume: %w", err)
	}
	f := &Finished{lines: map[string][]int{}, moved: map[string]int{}}
	if info, statErr := file.Stat(); statErr != nil || !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	} else if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == unix.EWOULDBLOCK {
		err = errors.New("another batch is writing to it; wait for that one, or name another file")
	} else {
		err = f.load(file)
	}
	if err != nil {
		file.Close()
		return nil, nil, fmt.Errorf("--resume %s: %w", path, err)
	}
	return file, f, nil
}

func (f *Finished) load(file *os.File) error {
	const opening = `{"job":`
	reader := bufio.NewReader(file)
	for number, offset := 1, int64(0); ; number++ {
		raw, err := reader.ReadBytes('\n')
		if err != nil && err != io.EOF {
			return err
		}
		var result struct {
			Job    json.RawMessage
			Line   int
			Status string
		}
		switch text := bytes.Trim(raw, "\ufeff \t\r\n"); {
		case len(text) == 0:
		case json.Unmarshal(text, &result) == nil && result.Job != nil && result.Status != "":
			key := resumeKey(result.Job, result.Line)
			f.lines[key] = append(f.lines[key], result.Line)
			if result.Status == "error" {
				f.Errors++
			}
		case err == io.EOF && bytes.HasPrefix(text, []byte(opening[:min(len(text), len(opening))])):
			return file.Truncate(offset)
		default:
			return fmt.Errorf("line %d is not a result of jailctl batch; name the file of results, or remove that line", number)
		}
		if len(raw) == 0 {
			return nil
		} else if err == io.EOF {
			_, err = file.WriteString("\n")
			return err
		}
		offset += int64(len(raw))
	}
}

// resumeKey names a job by its ID however that is escaped, or else by its line.
func resumeKey(id json.RawMessage, line int) string {
	var text string
	switch {
	case id == nil || string(id) == "null":
		return "line " + strconv.Itoa(line)
	case json.Unmarshal(id, &text) == nil:
		return `"` + text
	}
	return string(id)
}

// has reports whether the job is to be skipped. Where repeated IDs leave that
// in doubt, it makes the job an error instead.
func (f *Finished) has(job *Job) bool {
	if f == nil {
		return false
	}
	key := resumeKey(job.ID, job.Line)
	if earlier, ok := f.moved[key]; ok {
		job.Err = fmt.Errorf("line %d has the same id, so --resume cannot tell which of them has run; give each job its own id", earlier)
		return false
	}
	lines := f.lines[key]
	if len(lines) == 0 {
		return false
	}
	i := slices.Index(lines, job.Line)
	if i < 0 {
		i, f.moved[key] = 0, job.Line
	}
	f.lines[key] = slices.Delete(lines, i, i+1)
	return true
}
