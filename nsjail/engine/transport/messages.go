package transport

import (
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// A Request begins a stream. One field is set, and a guest may set only Dial.
type Request struct {
	Setup *Setup
	// Network asks for the sockets that the gateway serves in the sandbox, at the same addresses in the guest.
	Network *wire.Network
	Command *Command
	// Kill ends the processes with a mark, or with wire.AnyMark all, and is answered once they are gone.
	Kill uint64
	Dial *Dial
	// Flush is answered once the host has what programs have stored in mapped files.
	Flush bool
}

// Setup comes first, and once.
type Setup struct {
	Hostname string
	// Pids and MemoryBytes bound all programs together. 0 is no limit.
	Pids        int
	MemoryBytes int64
	// BuiltinProfile says that the programs' filters are jail's own.
	BuiltinProfile bool
	// Names asks for name lookups to be passed on from the start. ListWrites asks
	// what the processes of a command had open for writing, when they are killed.
	Names, ListWrites bool
}

// A Command is a program to start. It is followed by a stream for each of Streams that is a Pipe, and then one for its Terminal.
type Command struct {
	// Spawn has no descriptors, and only its arguments, variables, folder, OpenFiles and filters count.
	Spawn wire.Spawn
	// Mark is the hard RLIMIT_RSS of its processes, which no kernel enforces. gVisor lacks RLIMIT_LOCKS, the native mark.
	Mark     uint64
	Streams  [3]StreamKind
	Terminal *wire.Terminal
	// Root shows the program's user as 0. Sole has its end be that of every process.
	Root, Sole bool
}

// A StreamKind says what one of a program's three descriptors is.
type StreamKind int

const (
	Null StreamKind = iota
	Pipe
	Terminal
	// SameAsStdout is a stderr that shares its pipe, which keeps the order of 2>&1.
	SameAsStdout
	// Helper is jailctl's own file; see helper.AsJob.
	Helper
)

// ExactBytes is how much of stdin is taken from its source only as the program reads it, so that the next
// reader gets the rest. Until then, the agent answers each piece with a [Taken] once the program has read it.
const ExactBytes = 256 << 10

type Taken struct{ Bytes int }

// Typed is what the engine sends on a terminal's stream. The size travels with the keys, to keep their order.
type Typed struct {
	Keys []byte
	Size *unix.Winsize
}

// A Report is the agent's answer on a stream. Its size is bounded by wire.MaxEngineReport.
type Report struct {
	wire.EngineReport
	Totals *Totals
}

// Totals say how much must have crossed before a program's end may be told. Its streams cannot
// say so by ending, since a process that it left running may hold them.
type Totals struct {
	// Bytes are what it read of stdin, and wrote to stdout, stderr and its terminal.
	Bytes [4]int64
	// Connections are all that the guest has made or taken. Only a Sole command counts them.
	Connections int64
}

// TerminalIndex is a terminal's place in [Totals.Bytes].
const TerminalIndex = 3

// A Dial asks the other side to connect to an address of its own loopback. With Query, it is
// a name lookup instead, and what comes back is the answer.
type Dial struct {
	// Address is ADDR:PORT from the guest. To the guest only Port counts.
	Address string
	Port    uint16
	Query   []byte
}

// MaxDatagram bounds a name lookup and its answer.
const MaxDatagram = 4096
