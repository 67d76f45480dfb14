// Package control lets other processes of the same user reach a session, over a Unix socket that is named by its ID.
//
//	client                  session
//	 greeting  ---------->
//	           <----------  welcome; for a command, then its Config
//	  request  ---------->  Start, and later Signal, Leftover or Done
//	           <----------  report: Started, Stopped (any number), Exited
package control

import (
	"context"
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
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
	toDenials  = "denials"
	// toAllow is followed by the policy to add, as JSON.
	toAllow = "allow "
	// toSnapshot is followed by a name.
	toSnapshot = "snapshot "
)

type welcome struct {
	Error string
	JSON  []byte // a SessionInfo, a list of denials or, after a stop, a Result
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
	// Secrets are as in the policy.
	Secrets []string
	// Protect is the policy's, as absolute paths.
	Protect  []string
	Outline  mounts.Outline
	Identity identity.Identity
	Layers   sandbox.Layers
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
	Denials     []wire.Denial
	Connections []wire.Connection
	Warnings    []string
}

// atSocket gives use a name for the socket that is short enough for Linux,
// however long its folder's is.
func atSocket(dir, id string, use func(unix.Sockaddr) error) error {
	folder, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(folder)
	return use(&unix.SockaddrUnix{Name: "/proc/self/fd/" + strconv.Itoa(folder) + "/" + id})
}

// checkPeer refuses all but the same user outside every sandbox. An ordinary
// user's sandboxes have that user's id, but a user namespace of their own.
func checkPeer(socket int) error {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	}
	if int(peer.Uid) != os.Geteuid() {
		return errors.New("it belongs to another user")
	}
	var ours, theirs unix.Stat_t
	same := unix.Stat("/proc/self/ns/user", &ours) == nil &&
		unix.Stat("/proc/"+strconv.Itoa(int(peer.Pid))+"/ns/user", &theirs) == nil && ours.Ino == theirs.Ino
	// If the peer is still there, its pid was not another's. This needs Linux 6.5.
	if pidfd, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PEERPIDFD); err == nil {
		same = same && descriptor.Ready(pidfd, unix.POLLIN) == 0
		unix.Close(pidfd)
	} else if err != unix.ENOPROTOOPT {
		same = false
	}
	if !same {
		return errors.New("it is on the other side of a sandbox or container")
	}
	return nil
}

var ErrNoSession = errors.New("there is no such session, or it has ended; jailctl session ls lists them")

// dial greets a session, and returns the connection with the welcome's JSON.
func dial(ctx context.Context, id, purpose string) (conn *wire.Conn, answer []byte, err error) {
	dir, err := state.Sessions.Path()
	if err != nil {
		return nil, nil, err
	} else if len(id) != 16 || strings.Trim(id, "0123456789abcdef") != "" { // it becomes a file's name
		return nil, nil, ErrNoSession
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	switch err = atSocket(dir, id, func(address unix.Sockaddr) error { return unix.Connect(socket, address) }); err {
	case nil:
		err = checkPeer(socket)
	case unix.ECONNREFUSED: // its server was killed
		_ = os.Remove(path.Join(dir, id))
		fallthrough
	case unix.ENOENT:
		err = ErrNoSession
	}
	conn = &wire.Conn{File: os.NewFile(uintptr(socket), "session")}
	defer context.AfterFunc(ctx, func() { conn.File.Close() })()
	var heard welcome
	switch {
	case err != nil:
	case conn.Send(&greeting{wire.Protocol, purpose}) != nil || conn.Receive(&heard) != nil:
		err = ErrNoSession
	case heard.Error != "":
		err = errors.New(heard.Error)
	}
	if err != nil {
		conn.File.Close()
	}
	return conn, heard.JSON, err
}

// listen names the socket only once it listens: one that refuses is taken for stale.
func listen(dir, id string) (*os.File, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	draft := id + ".new"
	defer os.Remove(path.Join(dir, draft))
	_ = unix.Fchmod(socket, 0o600)
	if err = atSocket(dir, draft, func(address unix.Sockaddr) error { return unix.Bind(socket, address) }); err == nil {
		err = unix.Listen(socket, unix.SOMAXCONN)
	}
	if err == nil {
		err = unix.Rename(path.Join(dir, draft), path.Join(dir, id))
	}
	if err != nil {
		unix.Close(socket)
		return nil, err
	}
	return os.NewFile(uintptr(socket), "control socket"), nil
}
