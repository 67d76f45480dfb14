// Package runlog reads the audit log, whose format docs/log.md describes.
package runlog

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/state"
)

// StatusRunning is the status of a run that has no end yet and is still alive.
const StatusRunning nsjail.Status = "running"

const (
	// recordStart cannot occur within a string, where quotes are escaped.
	recordStart = `{"schema":`
	// MaxLineBytes is the longest line that is read. Release 0.1.0 put no bound on a record, and read this much.
	MaxLineBytes = 64 << 20
	// bufferBytes holds any record that is written now.
	bufferBytes = 256 << 10
)

// A Run is a result, with what the log knows besides.
type Run struct {
	nsjail.Result
	Start
	Inputs []state.Input `json:"inputs,omitempty"`
	Ended  time.Time     `json:"ended,omitzero"`
	state.Omissions
}

// Start is what is known of a run before it begins.
type Start struct {
	Time    time.Time      `json:"time"`
	Version string         `json:"version"`
	UID     int            `json:"uid"`
	Cwd     string         `json:"cwd"`
	Command []string       `json:"command"`
	Policy  map[string]any `json:"policy"`
}

type record struct {
	Schema    int
	Event, ID string
	Start
	Limits nsjail.Limits
	Inputs []state.Input
	Result *nsjail.Result
	state.Omissions
}

// A Log is every run that could be read, oldest first.
type Log struct {
	Runs []*Run
	// Damaged, Newer and TooLong count the lines that were skipped.
	Damaged, Newer, TooLong int
	byID                    map[string]*Run
}

// Read reads a log and its rotated files.
func Read(name string) (*Log, error) {
	files, err := openFiles(name)
	for _, f := range files {
		defer f.Close()
	}
	if err != nil {
		return nil, err
	}
	log := new(Log)
	for _, f := range slices.Backward(files) {
		if err := log.addFile(f); err != nil {
			return nil, fmt.Errorf("read %s: %w", f.Name(), err)
		}
	}
	return log, nil
}

// openFiles opens a log's files, newest first, while no run can rotate them.
func openFiles(name string) (files []*os.File, err error) {
	if name, err = filepath.EvalSymlinks(name); err != nil {
		return nil, err
	}
	for n, part := range state.LogParts(name) {
		f, err := os.Open(part)
		if n > 0 && errors.Is(err, os.ErrNotExist) {
			break
		} else if err != nil {
			return files, err
		}
		files = append(files, f)
		if n == 0 { // without locks, a rotation at this moment may hide a file
			_ = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_RDLCK, Len: 1})
		}
		head := make([]byte, 64)
		size, _ := f.ReadAt(head, 0)
		if line, _, _ := bytes.Cut(head[:size], []byte("\n")); !bytes.Contains(line, []byte(`"event":"rotated"`)) {
			break
		}
	}
	_ = unix.FcntlFlock(files[0].Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	return files, nil
}

// addFile reads a file, and tells the runs in progress from the lost ones.
func (l *Log) addFile(f *os.File) error {
	known := len(l.Runs)
	if err := l.add(f, true); err != nil {
		return err
	}
	for _, run := range l.Runs[known:] {
		if run.Status == nsjail.StatusLost && alive(f, run.ID) {
			run.Status = StatusRunning
		}
	}
	// One that was not alive may have ended after its records were read, so read on.
	return l.add(f, false)
}

// alive reports whether a run still holds its lock.
func alive(f *os.File, id string) bool {
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: state.LogLockOffset(id), Len: 1}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// add takes in records, to the end of text. Without newRuns it only completes known runs.
func (l *Log) add(text file, newRuns bool) error {
	return l.eachLine(text, func(line []byte) {
		line = bytes.TrimSpace(line)
		if len(line) == 0 {
			return
		}
		r, whole := decode(line)
		if !whole && newRuns {
			l.Damaged++
		}
		if r.Schema > state.LogSchema {
			l.Newer++
		} else if r.Schema == state.LogSchema && (newRuns || l.byID[r.ID] != nil) {
			l.merge(r)
		}
	})
}

// decode reads a line or, failing that, a record that was written straight after a torn one.
func decode(line []byte) (r record, whole bool) {
	var version struct{ Schema int }
	if json.Unmarshal(line, &r) == nil && r.Schema > 0 {
		return r, true
	} else if json.Unmarshal(line, &version) == nil && version.Schema > state.LogSchema {
		return record{Schema: version.Schema}, true
	}
	// An end record holds a result, which begins as a record does: try the last two.
	at := len(line)
	for range 2 {
		at = bytes.LastIndex(line[:at], []byte(recordStart))
		if at <= 0 {
			break
		}
		r = record{}
		if json.Unmarshal(line[at:], &r) == nil {
			return r, false
		}
	}
	return record{}, false
}

func (l *Log) merge(r record) {
	if r.ID == "" || r.Event != "start" && r.Event != "inputs" && (r.Event != "end" || r.Result == nil) {
		return
	}
	run := l.byID[r.ID]
	if run == nil {
		// A refusal is the empty result; a run stays lost until its end is read.
		run = &Run{Result: *nsjail.Refusal(io.EOF), Start: Start{Time: r.Time, Command: []string{}}}
		run.Omissions = state.Omissions{Omitted: map[string]int{}, OmittedBytes: map[string]int{}}
		run.Layers = nsjail.Layers{Namespaces: []string{}}
		run.ID, run.Status, run.ExitCode, run.Error = r.ID, nsjail.StatusLost, -1, ""
		if l.byID == nil {
			l.byID = map[string]*Run{}
		}
		l.byID[r.ID], l.Runs = run, append(l.Runs, run)
	}
	switch r.Event {
	case "start":
		run.Start, run.Limits = r.Start, r.Limits
	case "inputs":
		run.Inputs = r.Inputs
	case "end":
		run.Result, run.Ended = *r.Result, r.Time
		run.ID = r.ID
	}
	maps.Copy(run.Omitted, r.Omitted)
	maps.Copy(run.OmittedBytes, r.OmittedBytes)
}

// A file can be read twice.
type file interface {
	io.ReadSeeker
	io.ReaderAt
}

// eachLine calls visit with every line up to the end of text, and counts those that are too long.
// A line that overflows the buffer is measured before it is read, so skipping one takes no memory.
func (l *Log) eachLine(text file, visit func(line []byte)) (err error) {
	buffer := bufio.NewReaderSize(text, bufferBytes)
	for err == nil {
		var line []byte
		var length int64
		for err = bufio.ErrBufferFull; err == bufio.ErrBufferFull; length += int64(len(line)) {
			line, err = buffer.ReadSlice('\n')
		}
		if length > int64(len(line)) {
			line = reread(text, int64(buffer.Buffered()), length)
			if line == nil {
				l.TooLong++
			}
		}
		visit(line)
	}
	if err == io.EOF {
		return nil
	}
	return err
}

// reread returns the line whose end is the given number of bytes before the file's offset,
// or nil if it is too long or the file is a pipe.
func reread(text file, before, length int64) []byte {
	offset, err := text.Seek(0, io.SeekCurrent)
	if err != nil || length > MaxLineBytes {
		return nil
	}
	line := make([]byte, length)
	if n, _ := text.ReadAt(line, offset-before-length); n < len(line) {
		return nil
	}
	return line
}
