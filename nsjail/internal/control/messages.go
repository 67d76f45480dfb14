// Package control lets other processes of the same user reach a session, over a Unix socket that is named by its ID.
//
//	client                  session
//	 greeting  ---------->
//	           <----------  welcome; for a command, then its Config
//	  request  ---------->  Start, and later Signal, Leftover or Done
//	           <----------  report: Started, Stopped (any number), Exited
package control

import (
	"os"

	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
)

// A greeting opens a connection. It and the welcome begin the same in every
// release, so that a stop or a description works across releases.
type greeting struct {
	Version string
	Purpose string
}

const (
	toRun      = "run"
	toDescribe = "describe"
	toStop     = "stop"
)

type welcome struct {
	Error string
	JSON  []byte // a SessionInfo or, after a stop, a Result
}

// A Config is what a command takes over from its session, and may only tighten.
type Config struct {
	ID string
	// Defaults has the session's variables, folder and limits, and no filter.
	Defaults plan.Process
	// MaxOutput is as in the policy, since its default depends on the command's streams.
	MaxOutput int64
	// DirChosen says that the session's folder was named, and so holds wherever a command's caller is.
	DirChosen    bool
	Audit, Image string
	Outline      mounts.Outline
	Identity     identity.Identity
	Layers       sandbox.Layers
	// Lacks names the cgroup controllers that substitutes stand in for.
	Lacks, Warnings []string
}

// A request goes to the session. One field is set.
type request struct {
	Start  *start
	Signal *wire.Signal
	// Leftover is an output that a background process still holds.
	Leftover *os.File
	// Done says that the client has seen the command to its end. Without it the
	// session takes the client for killed, and ends what the command left.
	Done bool
}

type start struct {
	Process plan.Process
	Streams sandbox.Streams
}

// A report goes to the client. One field is set.
type report struct {
	Started *sandbox.Started
	Stopped bool
	Exited  *exited
	Failure *wire.Failure
}

// exited is what the session knows of a command's end.
type exited struct {
	wire.Exited
	Usage       sandbox.Usage
	Reason      sandbox.Status
	Denials     []sandbox.Denial
	Connections []sandbox.Connection
	Warnings    []string
}
