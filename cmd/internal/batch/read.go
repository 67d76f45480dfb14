package batch

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"github.com/jail/jail/seccomp/textfile"
)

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
