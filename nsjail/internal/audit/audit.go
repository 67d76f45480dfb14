// Package audit writes a run's records to the log, as docs/log.md describes them.
package audit

import (
	"bytes"
	"encoding/json"
	"os"
	"path"
	"sync"
	"time"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/logfile"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/nsjail/state"
)

// Off is the value of --audit for no log.
const Off = "off"

type header struct {
	Schema int    `json:"schema"`
	Event  string `json:"event"`
	ID     string `json:"id"`
}

type startRecord struct {
	header
	Time    string         `json:"time"`
	Version string         `json:"version"`
	UID     int            `json:"uid"`
	Cwd     string         `json:"cwd"`
	Command []string       `json:"command"`
	Policy  map[string]any `json:"policy"`
	Limits  any            `json:"limits"`
	state.Omissions
}

type endRecord struct {
	header
	Time   string `json:"time"`
	Result any    `json:"result"`
	state.Omissions
}

// Path returns the log's absolute path, for a value of --audit.
func Path(audit string) (string, error) {
	if audit != "" {
		return hostfs.Abs(audit)
	}
	dir, err := state.Log.Path()
	return path.Join(dir, state.LogName), err
}

// A Log is one run's hold on the log.
type Log struct {
	file *logfile.Log
	id   string
	// written is what End must write again if the file has been deleted meanwhile.
	written []byte
}

// Begin records a run's start. policy is a *nsjail.Policy, and limits are as in its result.
// With stay, no run rotates the log until End, since a mount that hides it would move with it.
func Begin(name, id string, stay bool, command []string, policy, limits any) (*Log, error) {
	file, err := logfile.Open(name, id, stay)
	if err != nil {
		return nil, err
	}
	cwd, _ := os.Getwd()
	start := &startRecord{
		header: header{state.LogSchema, "start", id}, Time: now(), Version: wire.Version, UID: os.Geteuid(), Cwd: cwd,
		Command: command, Policy: map[string]any{}, Limits: limits,
	}
	for i := range option.Table {
		if o := &option.Table[i]; o.Log != option.AsLimit && !o.In(policy).IsZero() {
			addOption(start.Policy, o, o.In(policy))
		}
	}
	l := &Log{file: file, id: id, written: encodeRecord(start, &start.Omissions)}
	if err := file.Append(l.written); err != nil {
		file.Close()
		return nil, err
	}
	return l, nil
}

// End records the result, which must be free of secrets, and lets go of the log.
// omitted counts what the caller has cut from its lists.
func (l *Log) End(result any, omitted map[string]int) error {
	defer l.file.Close()
	end := &endRecord{header: header{state.LogSchema, "end", l.id}, Time: now(), Result: result, Omissions: state.Omissions{Omitted: omitted}}
	return l.file.Finish(l.written, encodeRecord(end, &end.Omissions))
}

var warming sync.Once

// Warm encodes an empty result, for a caller that has time to spare. The first use of a type is slow.
func Warm(result any) { warming.Do(func() { encodeLine(&endRecord{Result: result}) }) }

func now() string { return time.Now().UTC().Format("2006-01-02T15:04:05.000000Z") }

// encodeRecord returns a line of at most maxRecordBytes. record points to the struct that embeds omissions.
func encodeRecord(record any, omissions *state.Omissions) []byte {
	line := encodeLine(record)
	if len(line) > maxRecordBytes {
		return shorten(record, omissions, line)
	}
	return line
}

func encodeLine(record any) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(record) // every field has a JSON form
	return line.Bytes()
}
