package wire

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// What an engine finds in the sandbox.
const (
	EngineDir     = "/.jail"
	EngineProgram = EngineDir + "/jailctl"
	EngineScratch = EngineDir + "/work"
	EngineRunsc   = EngineDir + "/runsc"
)

// An EngineJob is the program for an isolation level's engine to run.
//
//	supervisor               engine
//	 EngineJob  ---------->
//	            <----------  EngineReport: Started, or a Failure
//	            <----------  EngineReport: Ended, or a Failure
type EngineJob struct {
	Args, Env []string
	Dir       string
	Pids      int // 0 for no limit
	OpenFiles uint64
	// Filter and Mounts are for gVisor: the program's seccomp filter, and the
	// paths whose content may change.
	Filter []byte
	Mounts []string
	// CloseFiles has gVisor close a file on the host when the program does, so
	// that what is open there tells which files are being written.
	CloseFiles bool
}

// An EngineReport says how the program is doing. After Started, the wasm engine
// and the supervisor also send each other one with only a Size.
type EngineReport struct {
	Started, Ended bool
	// Module is the SHA-256 of a WebAssembly module, and Size the length of
	// its compiled form, whose raw bytes follow the message.
	Module string
	Size   int64

	Status  unix.WaitStatus
	PidsHit bool
	Trap    string
	// Failure has no Step if the engine itself failed, which a limit may have caused.
	Failure *Failure
}

const (
	maxEngineReport = 16 << 10
	// maxEngineText keeps an honest report below maxEngineReport.
	maxEngineText = 2000
)

// An EngineConn carries messages as a [Conn] does, and raw bytes between them.
// It calls only read and write. So an engine can use it under a profile that
// refuses the socket calls, and the kernel discards any descriptor that a
// program sends after taking its engine over; see unix(7).
type EngineConn struct{ io.ReadWriteCloser }

func (c EngineConn) SendJob(job *EngineJob) error {
	_, err := c.Write(encode(job).data)
	return err
}

// AcceptJob reads the job, which is trusted, from the socket whose number is the engine's argument.
func AcceptJob(args []string) (supervisor EngineConn, job EngineJob, err error) {
	fd, err := strconv.Atoi(strings.Join(args, " "))
	if err != nil {
		return supervisor, job, errors.New("an engine is started by jail --isolation")
	}
	unix.CloseOnExec(fd)
	supervisor.ReadWriteCloser = os.NewFile(uintptr(fd), "supervisor")
	if err := new(decoder).read(supervisor, nil, math.MaxUint32, &job); err != nil {
		return supervisor, job, fmt.Errorf("receive the command: %w", err)
	}
	return supervisor, job, nil
}

// Send writes a report, with its texts cut to size.
func (c EngineConn) Send(report EngineReport) error {
	report.editTexts(func(text string) string { return text[:min(len(text), maxEngineText)] })
	_, err := c.Write(encode(&report).data)
	return err
}

// Receive reads a report, which is not trusted: its size is bounded, and its
// texts are made valid UTF-8. The report is empty if there is an error.
func (c EngineConn) Receive() (report EngineReport, err error) {
	if err := new(decoder).read(c, nil, maxEngineReport, &report); err != nil {
		return EngineReport{}, err
	}
	report.editTexts(func(text string) string { return string([]rune(text)) })
	return report, nil
}

func (r *EngineReport) editTexts(edit func(string) string) {
	r.Trap = edit(r.Trap)
	if r.Failure != nil {
		r.Failure.Text = edit(r.Failure.Text)
	}
}
