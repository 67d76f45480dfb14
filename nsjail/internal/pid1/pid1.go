// Package pid1 is a sandbox's first process where that needs Go's runtime: in a
// session, without namespaces, under --keep or --publish, and in a launcher that
// lacks the entry of package script. Package scripted drives the other kind, and
// package steps has what the two share.
//
// It starts as a fresh execution of the launcher in the new namespaces, with
// none of the caller's environment, a socket to the supervisor, and a few
// capabilities that count only in there. It builds the sandbox (setup.go), forks
// the program (spawn.go), and confines itself while the program waits
// (confine_unsafe.go). Then it only reaps and passes on signals (loop.go).
// It stays outside the limits, so that it survives to say what happened. When it
// ends, the kernel kills whatever is left.
package pid1

import (
	"errors"
	"os"
	"time"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

const (
	// Name is the argv[0] that makes a launcher act as PID 1. argv[1] is the
	// supervisor's [wire.Protocol].
	Name = script.EntryName
	// SocketFD is where PID 1 finds the supervisor.
	SocketFD = 3
	// ExitWrongVersion is PID 1's status when it is not the supervisor's version.
	ExitWrongVersion = 121
	// Environment bounds the threads that the runtime may want, on a host of any size.
	Environment = "GOMAXPROCS=2"
)

// A sandbox is PID 1's state. One goroutine uses it, which bounds the threads
// that PID 1 needs.
type sandbox struct {
	*wire.Setup
	supervisor *wire.Conn
	// These are the descriptors of a [steps.Sandbox].
	null, stage, ruleset int
	threads              int // how many PID 1 may have
	cutLog               *os.File

	// running are the programs that have yet to be reaped.
	running []*command
	// childEvent becomes readable when a child has ended or stopped. Nothing more
	// comes until rearm says that the loop has reaped or forked.
	childEvent int
	rearm      chan struct{}

	// The rest is for a session, in which PID 1 forks one command after another.
	session bool
	// shielded says that every command inherits seccomp.Shield from PID 1.
	shielded bool
	// dying are the commands whose processes are being killed.
	dying []*command
	// terminalOwner is the command whose terminal controls PID 1's Unix session.
	// That can have just one, so each other command leads a Unix session of its own.
	terminalOwner *command
}

// A command is one program, with all that descends from it.
type command struct {
	*wire.Spawn
	// conn is where it is reported on. Outside a session that is the supervisor's socket.
	conn *wire.Conn
	// mark is [wire.Command.Mark], or 0 outside a session.
	mark uint64
	// leader says that it leads a Unix session of its own.
	leader bool
	// master and slave are its terminal, if it has one.
	master, slave *os.File

	pid                               int
	began                             time.Time
	diskFull, timedOut, hungUp, ranOn bool
	suspension                        *suspension
	// killedAt is when its processes were first killed, and cut what they were writing.
	killedAt time.Time
	cut      []string
	exited   *wire.Exited
}

// errEnded stops the loop once its last report is made.
var errEnded = errors.New("the sandbox has ended")
