package nsjail

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
)

// A greeting opens a connection to a control socket. The session answers with
// a welcome; for a command, requests and reports follow. Both begin the same
// in every release, and a stop or a description works across releases.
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
		same = same && ready(pidfd, unix.POLLIN) == 0
		unix.Close(pidfd)
	} else if err != unix.ENOPROTOOPT {
		same = false
	}
	if !same {
		return errors.New("it is on the other side of a sandbox or container")
	}
	return nil
}

var errNoSession = errors.New("there is no such session, or it has ended; jailctl session ls lists them")

func isSessionID(id string) bool { return len(id) == 16 && strings.Trim(id, "0123456789abcdef") == "" }

// dial greets a session, and returns the connection with the welcome's JSON.
func dial(ctx context.Context, id, purpose string) (conn *wire.Conn, answer []byte, err error) {
	dir, err := state.Sessions.Path()
	if err != nil {
		return nil, nil, err
	} else if !isSessionID(id) {
		return nil, nil, errNoSession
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
		err = errNoSession
	}
	conn = &wire.Conn{File: os.NewFile(uintptr(socket), "session")}
	defer context.AfterFunc(ctx, func() { conn.File.Close() })()
	var heard welcome
	switch {
	case err != nil:
	case conn.Send(&greeting{wire.Protocol, purpose}) != nil || conn.Receive(&heard) != nil:
		err = errNoSession
	case heard.Error != "":
		err = errors.New(heard.Error)
	}
	if err != nil {
		conn.File.Close()
	}
	return conn, heard.JSON, err
}

// A socketLine reaches a session that another process holds.
type socketLine struct{ conn *wire.Conn }

func dialCommand(ctx context.Context, id string) (sessionLine, *terms, error) {
	t := new(terms)
	conn, _, err := dial(ctx, id, toRun)
	if err == nil && conn.Receive(t) != nil {
		conn.File.Close()
		err = errNoSession
	}
	if err != nil {
		return nil, nil, fmt.Errorf("--session %s: %w", id, err)
	}
	return socketLine{conn}, t, nil
}

func (l socketLine) send(request *sessionRequest) error {
	defer wire.CloseAll(request.Leftover)
	if err := l.conn.Send(request); !wire.PeerGone(err) {
		return err
	}
	return ErrSessionEnded
}

func (l socketLine) receive() (*sessionReport, error) {
	heard := new(sessionReport)
	if l.conn.Receive(heard) != nil {
		return nil, ErrSessionEnded
	}
	return heard, nil
}

func (l socketLine) hangUp() { l.conn.File.Close() }
