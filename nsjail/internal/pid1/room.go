package pid1

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// A room is the built sandbox, ready for a program.
type room struct {
	*wire.Setup
	stage       *os.File
	null        int // /dev/null
	ruleset     int // -1 without Landlock
	landlockABI int
}

func buildRoom(setup *wire.Setup) (r *room, err error) {
	r = &room{Setup: setup, ruleset: -1}
	// Only now: the supervisor needed our /proc files to write the id maps.
	if err := shield(); err != nil {
		return nil, err
	}
	// The runtime opened /dev/null for the streams that we were not given.
	if r.null, err = unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 3); err != nil {
		return nil, os.NewSyscallError("open /dev/null", err)
	}
	if err := unix.Sethostname([]byte(setup.Hostname)); err != nil {
		return nil, os.NewSyscallError("set the host name", err)
	}
	if err := raiseLoopback(); err != nil {
		return nil, os.NewSyscallError("raise the loopback", err)
	}
	if r.stage, err = setup.Root.Enter(setup.ID); err != nil {
		return nil, err
	}
	if setup.Landlock != nil {
		if r.ruleset, r.landlockABI, err = setup.Landlock.Ruleset(); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r *room) reportReady(supervisor *wire.Conn) (err error) {
	ready := &wire.Ready{LandlockABI: r.landlockABI}
	if r.SendStage {
		ready.Stage = r.stage
	}
	if r.Network != nil {
		var sent func()
		if ready.Network, sent, err = openNetwork(r.Network); err != nil {
			return err
		}
		defer sent()
	}
	if r.SendProc {
		if ready.Proc, err = os.OpenFile("/proc", unix.O_PATH, 0); err != nil {
			return err
		}
		defer ready.Proc.Close()
	}
	return supervisor.Send(&wire.Report{Ready: ready})
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// diskFull reports whether the scratch space is out of blocks or inodes.
func (r *room) diskFull() bool {
	var stat unix.Statfs_t
	if r.Root.ScratchBytes == 0 || unix.Fstatfs(int(r.stage.Fd()), &stat) != nil {
		return false
	}
	return stat.Bavail == 0 || stat.Ffree == 0
}
