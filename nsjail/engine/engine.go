// Package engine is what an isolation level's engine, inside the room, and the
// supervisor say to each other. nsjail/engine.go is the other end.
//
//	supervisor               engine
//	       Job  ---------->
//	            <----------  Started, or a Failure
//	            <----------  Ended, or a Failure
//
// Each message is a line of JSON.
package engine

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Where the supervisor puts things in the room.
const (
	Dir     = "/.jail"
	Program = Dir + "/jailctl"
	Scratch = Dir + "/work"
)

// A Job is the program to run. Words are bytes since they need not be UTF-8.
type Job struct {
	Args, Env [][]byte
	Dir       []byte
	Pids      int // 0 for no limit
	OpenFiles uint64
	// Filter and Mounts are for gVisor: the program's seccomp filter, and the
	// places whose content may change.
	Filter []byte
	Mounts []string
	// CloseFiles has gVisor close a file on the host when the program does, so
	// that what is open there tells which files are being written.
	CloseFiles bool
}

// A Report says how the program is doing.
type Report struct {
	Started, Ended bool
	// Module is the SHA-256 of a WebAssembly module, and Size the length of
	// its compiled form, which follows the line.
	Module string
	Size   int64

	Status  unix.WaitStatus
	PidsHit bool
	Trap    string

	// Step is set for a Failure that is the program's, and not the engine's.
	Step, Failure string
	Errno         unix.Errno
}

// The steps of a failure. With an Errno the supervisor words the first two itself.
const (
	StepExec  = "exec"
	StepChdir = "chdir"
	StepOther = "other"
)

// maxText keeps a report within the line that the supervisor will read.
const maxText = 2000

// Failed is the report of a step that failed.
func Failed(step string, err error) Report {
	errno, _ := errors.AsType[unix.Errno](err)
	return Report{Step: step, Failure: err.Error(), Errno: errno}
}

// A Conn carries messages, and raw bytes between them.
type Conn struct {
	io.Writer
	*bufio.Reader
}

// NewConn returns a Conn over a stream socket.
func NewConn(socket *os.File) Conn { return Conn{socket, bufio.NewReader(socket)} }

// Accept takes the job from the socket whose number is the engine's argument.
func Accept(args []string) (supervisor Conn, job Job, err error) {
	fd, err := strconv.Atoi(strings.Join(args, " "))
	if err != nil {
		return supervisor, job, errors.New("an engine is started by jail --isolation")
	}
	unix.CloseOnExec(fd)
	supervisor = NewConn(os.NewFile(uintptr(fd), "supervisor"))
	if err := supervisor.Receive(&job); err != nil {
		return supervisor, job, fmt.Errorf("receive the command: %w", err)
	}
	return supervisor, job, nil
}

// Send writes a message.
func (c Conn) Send(message any) error { return json.NewEncoder(c).Encode(message) }

// Report writes a report, with its text cut to size.
func (c Conn) Report(report Report) error {
	report.Trap, report.Failure = report.Trap[:min(len(report.Trap), maxText)], report.Failure[:min(len(report.Failure), maxText)]
	return c.Send(report)
}

// Receive reads a message.
func (c Conn) Receive(message any) error {
	line, err := c.ReadBytes('\n')
	if err != nil {
		return err
	}
	return json.Unmarshal(line, message)
}

// Strings converts a job's words.
func Strings(words [][]byte) []string {
	all := make([]string, len(words))
	for i, word := range words {
		all[i] = string(word)
	}
	return all
}

// Candidates lists the files that the job's first word may name, in order.
func (j Job) Candidates() (names []string) {
	name, folders := string(j.Args[0]), ""
	if strings.Contains(name, "/") {
		return []string{name}
	}
	for _, variable := range j.Env {
		if value, ok := strings.CutPrefix(string(variable), "PATH="); ok {
			folders = value
		}
	}
	for folder := range strings.SplitSeq(folders, ":") {
		names = append(names, path.Clean(folder)+"/"+name)
	}
	return names
}
