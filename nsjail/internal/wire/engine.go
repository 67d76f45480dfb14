package wire

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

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
//	            <----------  EngineReport: Stopped, Refused, Cut (any number)
//	 EngineOrder --------->  (any number, in a session)
//	            <----------  EngineReport: Ended, or a Failure
type EngineJob struct {
	Args, Env []string
	Dir       string
	Pids      int // 0 for no limit
	OpenFiles uint64
	// MemoryBytes is the program's limit, or 0.
	MemoryBytes int64
	// Filter and Mounts are for a guest's kernel: the program's seccomp filter, and the
	// paths whose content may change.
	Filter         []byte
	BuiltinProfile bool
	Mounts         []string
	// Network has the sandbox's sockets, for the guest to have too.
	Network *Network
	// Names says that name lookups are answered even without it, and ListWrites that a cut log is kept.
	Names, ListWrites bool
	// Resident asks for no program: the engine stays, and obeys each [EngineOrder].
	Resident bool
	// CloseFiles has gVisor close a file on the host when the program does, so
	// that what is open there tells which files are being written.
	CloseFiles bool
	Machine    Machine
}

// NeedsAgent reports whether the job takes more of a guest than to start one program.
func (j *EngineJob) NeedsAgent() bool { return j.Resident || j.Network != nil }

// An EngineOrder goes to a resident engine, which answers on Socket. With none of
// Spawn, Network, Connection and Flush, it asks for the end of the processes with Mark.
type EngineOrder struct {
	Socket *os.File
	// Spawn is a command, whose Socket then takes a [Request] for each signal, as a [Command]'s does.
	// Terminal is the slave of its terminal, if it has one. Root shows its user as 0.
	Spawn    *Spawn
	Terminal *os.File
	Root     bool
	Mark     uint64
	// Network has sockets that the sandbox has gained.
	Network *Network
	// Connection is to be joined to Port of the guest's loopback.
	Connection *os.File
	Port       uint16
	// Flush asks for what the guest's kernel holds back of the sandbox's files.
	Flush bool
}

// An EngineReport says how the program is doing. After Started, the wasm engine
// and the supervisor also send each other one with only a Size.
type EngineReport struct {
	Started, Stopped, Ended bool
	// PID is the program's in the guest, and Refused a system call that its filter refused.
	PID     int
	Refused string
	// Module is the SHA-256 of a WebAssembly module, and Size the length of
	// its compiled form, whose raw bytes follow the message.
	Module string
	Size   int64

	Status  unix.WaitStatus
	PidsHit bool
	Trap    string
	// These are as in [Exited], and from a guest only.
	TimedOut, DiskFull     bool
	Lasted                 time.Duration
	PeakBytes, MemoryKills int64
	// Cut are the files that a killed command had open for writing.
	Cut []string
	// Failure has no Step if the engine itself failed, which a limit may have caused.
	Failure *Failure
}

const (
	MaxEngineReport = 16 << 10
	// maxEngineText keeps an honest report below MaxEngineReport.
	maxEngineText = 2000
)

// An EngineConn carries messages as a [Conn] does, and raw bytes between them.
// It calls only read and write. So an engine can use it under a profile that
// refuses the socket calls, and the kernel discards any descriptor that a
// program sends after taking its engine over; see unix(7).
type EngineConn struct{ io.ReadWriteCloser }

// Write sends the struct that message points at, in one write and with no descriptor.
func Write(w io.Writer, message any) error {
	_, err := w.Write(encode(message).data)
	return err
}

// Read fills the struct that message points at, unless that takes more than limit bytes.
func Read(r io.Reader, limit uint32, message any) error {
	return new(decoder).read(r, nil, limit, message)
}

// AcceptJob reads the job, which is trusted, from the socket whose number is the engine's argument.
func AcceptJob(args []string) (supervisor EngineConn, job EngineJob, err error) {
	fd, err := strconv.Atoi(strings.Join(args, " "))
	if err != nil {
		return supervisor, job, errors.New("an engine is started by jail --isolation")
	}
	unix.CloseOnExec(fd)
	supervisor.ReadWriteCloser = os.NewFile(uintptr(fd), "supervisor")
	if err := Read(supervisor, math.MaxUint32, &job); err != nil {
		return supervisor, job, fmt.Errorf("receive the command: %w", err)
	}
	return supervisor, job, nil
}

func (c EngineConn) Send(report EngineReport) error {
	report = report.Bounded()
	return Write(c, &report)
}

// Bounded cuts a report's texts and list to size.
func (r EngineReport) Bounded() EngineReport {
	r.editTexts(func(text string) string { return text[:min(len(text), maxEngineText)] })
	room := MaxEngineReport - 4*maxEngineText
	for i, name := range r.Cut {
		if room -= len(name) + 2; room < 0 {
			r.Cut = r.Cut[:i]
			break
		}
	}
	return r
}

// Receive reads a report, which is not trusted: its size is bounded, and its
// texts are made valid UTF-8. The report is empty if there is an error.
func (c EngineConn) Receive() (report EngineReport, err error) {
	if err := Read(c, MaxEngineReport, &report); err != nil {
		return EngineReport{}, err
	}
	report.editTexts(func(text string) string { return string([]rune(text)) })
	return report, nil
}

func (r *EngineReport) editTexts(edit func(string) string) {
	r.Trap, r.Refused = edit(r.Trap), edit(r.Refused)
	if r.Failure != nil {
		r.Failure.Text = edit(r.Failure.Text)
	}
}
