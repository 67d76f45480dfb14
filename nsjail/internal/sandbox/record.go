package sandbox

import (
	"cmp"
	"errors"
	"slices"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
)

// A Record is what happened in a sandbox, or to one command of a session.
type Record struct {
	Denials              []wire.Denial
	Connections          []wire.Connection
	Warnings, Unconfined []string
	Inputs               []state.Input
	Changes              []Change
	ChangesOmitted       int
	Outputs              []Output
	// DiskExceeded says that a poll found the disk limit passed.
	DiskExceeded bool
	// Err says that the program's work could not be brought back, or that an attachment failed it.
	Err error
}

// A Change is a host path that the program added, modified or deleted in its copy.
type Change struct{ Kind, Path string }

// An Output is a file that came back from /out.
type Output struct {
	Path    string
	Size    int64
	SHA256  string
	Content *[]byte
}

// Each list is bounded, since a program could otherwise grow it without end.
const (
	maxDenials     = 256
	maxConnections = 256
)

// Deny counts a denial. A command's is counted for its session too. A session's
// own is counted for each running command, since the gateway cannot tell whose it was.
func (r *Recorder) Deny(denial wire.Denial) {
	r.spread(func(record *Record) { record.addDenial(denial) })
}

// Connect adds to the figures of a destination, wherever Deny would count.
func (r *Recorder) Connect(traffic wire.Connection) {
	r.spread(func(record *Record) { record.addConnection(traffic) })
}

// Unconfined is that of [Recorder.Record], and waits for no refusal.
func (r *Recorder) Unconfined() (gaps []string) {
	r.Update(func(record *Record) { gaps = record.Unconfined })
	return gaps
}

func (r *Recorder) Fail(err error) {
	r.Update(func(record *Record) { record.Err = errors.Join(record.Err, err) })
}

// Merge adds the denials, connections and warnings of a command, as its session saw them.
func (r *Recorder) Merge(seen Record) {
	for _, denial := range seen.Denials {
		r.Deny(denial)
	}
	for _, connection := range seen.Connections {
		r.Connect(connection)
	}
	r.Warn(seen.Warnings...)
}

// ForCommand returns the recorder of one command of r's session. After detach it hears no more from r.
func (r *Recorder) ForCommand() (command *Recorder, detach func()) {
	command = &Recorder{session: r}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.commands = append(slices.Clip(r.commands), command)
	return command, func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		// A copy, since others range over the old list without the lock.
		r.commands = slices.DeleteFunc(slices.Clone(r.commands), func(other *Recorder) bool { return other == command })
	}
}

func (r *Recorder) spread(add func(*Record)) {
	for _, each := range r.family() {
		each.Update(add)
	}
	if r.session != nil {
		r.session.Update(add)
	}
}

// addDenial keeps the order in which they were first met. Past the bound, new ones are counted together.
func (r *Record) addDenial(denial wire.Denial) {
	same := func(seen wire.Denial) bool { return seen.Kind == denial.Kind && seen.What == denial.What }
	if len(r.Denials) >= maxDenials && !slices.ContainsFunc(r.Denials, same) {
		denial.What, denial.Hint = "(others)", ""
	}
	denial.Count = max(denial.Count, 1)
	if i := slices.IndexFunc(r.Denials, same); i >= 0 {
		r.Denials[i].Count += denial.Count
	} else {
		r.Denials = append(r.Denials, denial)
	}
}

func (r *Record) addConnection(traffic wire.Connection) {
	same := func(c wire.Connection) bool {
		return c.Host == traffic.Host && c.Port == traffic.Port && c.Inbound == traffic.Inbound
	}
	if len(r.Connections) >= maxConnections && !slices.ContainsFunc(r.Connections, same) {
		traffic.Host, traffic.Port, traffic.Inbound = "(others)", 0, false
	}
	i := slices.IndexFunc(r.Connections, same)
	if i < 0 {
		r.Connections = append(r.Connections, traffic)
		return
	}
	c := &r.Connections[i]
	c.Count += traffic.Count
	c.SentBytes += traffic.SentBytes
	c.ReceivedBytes += traffic.ReceivedBytes
	c.Error = cmp.Or(traffic.Error, c.Error)
}
