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
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
)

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

// ErrNoSession is the error for an ID that no session listens under.
var ErrNoSession = errors.New("there is no such session, or it has ended; jailctl session ls lists them")

func isSessionID(id string) bool { return len(id) == 16 && strings.Trim(id, "0123456789abcdef") == "" }

// dial greets a session, and returns the connection with the welcome's JSON.
func dial(ctx context.Context, id, purpose string) (conn *wire.Conn, answer []byte, err error) {
	dir, err := state.Sessions.Path()
	if err != nil {
		return nil, nil, err
	} else if !isSessionID(id) {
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
