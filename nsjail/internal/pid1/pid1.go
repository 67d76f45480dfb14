// Package pid1 is the first process in a sandbox.
//
// It starts as a fresh execution of the launcher in the new namespaces, with
// none of the caller's environment, a socket to the supervisor, and a few
// capabilities that count only in there. It builds the sandbox (setup.go), forks
// the program (spawn.go, checklist.go), and confines itself while the program
// waits (confine_unsafe.go). Then it only reaps and passes on signals (loop.go).
// It stays outside the limits, so that it survives to say what happened. When it
// ends, the kernel kills whatever is left.
package pid1

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

const (
	// Name is the argv[0] that makes a launcher act as PID 1. argv[1] is the
	// supervisor's [wire.Protocol].
	Name = "jail-init"
	// SocketFD is where PID 1 finds the supervisor.
	SocketFD = 3
	// ExitWrongVersion is PID 1's status when it is not the supervisor's version.
	ExitWrongVersion = 121
	// Environment bounds the threads that the runtime may want, on a host of any size.
	Environment = "GOMAXPROCS=2"
)

// Capabilities are what PID 1 starts with, in its own user namespace.
const Capabilities = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SYS_RESOURCE | // build the sandbox
	1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_KILL | // give the program its identity, and end it
	1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_CHOWN | 1<<unix.CAP_FSETID // an overlay acts as its mounter

// A sandbox is PID 1's state. One goroutine uses it, which bounds the threads
// that PID 1 needs.
type sandbox struct {
	*wire.Setup
	supervisor *wire.Conn
	stage      *os.File // the file system that holds the scratch space
	null       int      // /dev/null
	ruleset    int      // -1 without Landlock
	threads    int      // how many PID 1 may have
	cutLog     *os.File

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
	leader   bool
	path     string
	streams  [3]int
	terminal *terminal

	pid                               int
	began                             time.Time
	diskFull, timedOut, hungUp, ranOn bool
	suspension                        *suspension
	// killedAt is when its processes were first killed, and cut what they were writing.
	killedAt time.Time
	cut      []string
	exited   *wire.Exited
}

// tick is the longest that the loop waits while a program runs. The scratch space is
// checked that often, since a program that fills it often cleans up before it ends.
const tick = 50 * time.Millisecond

// errEnded stops the loop once its last report is made.
var errEnded = errors.New("the sandbox has ended")
