package pid1

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// A room is the built sandbox, ready for a program.
type room struct {
	*wire.Setup
	enterNetwork func() error
	stage        *os.File
	null         int // /dev/null
	ruleset      int // -1 without Landlock
	landlockABI  int
	threads      int
	unconfined   []string
}

func (r *room) build() (err error) {
	// Only now: the supervisor needed our /proc files to write the id maps.
	if err := ignoreSignalsAndTracers(); err != nil {
		return err
	}
	// The runtime opened /dev/null for the streams that we were not given.
	if r.null, err = unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 3); err != nil {
		return os.NewSyscallError("open /dev/null", err)
	}
	build := r.furnish
	if r.Bare {
		build = r.buildBare
	}
	if err := build(); err != nil {
		return err
	}
	r.unconfined = r.limitInotify()
	if err := limitOwnResources(); err != nil {
		return err
	}
	if r.Landlock != nil {
		if r.ruleset, r.landlockABI, err = r.Landlock.Ruleset(); err != nil {
			return wire.StepLandlock.Wrap(err)
		}
	}
	return nil
}

// furnish sets up the new namespaces.
func (r *room) furnish() (err error) {
	if err := unix.Sethostname([]byte(r.Hostname)); err != nil {
		return wire.StepHostname.Fail("set the host name", err)
	}
	if r.stage, err = r.Root.Enter(r.ID); err != nil {
		return err
	}
	return r.enterNetwork()
}

func (r *room) reportReady(supervisor *wire.Conn) (err error) {
	ready := &wire.Ready{LandlockABI: r.landlockABI, PID: os.Getpid(), Unconfined: r.unconfined}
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
	if r.SendIPC && !r.Bare {
		// These show the namespace of whoever opened them. A kernel without them has no such objects.
		ready.Segments, _ = os.Open("/proc/sysvipc/shm")
		ready.Queues, _ = os.Open("/proc/sysvipc/msg")
		defer wire.CloseAll(ready.Segments, ready.Queues)
	}
	if ready.Proc, err = os.OpenFile("/proc", unix.O_PATH, 0); err != nil {
		return err
	}
	defer ready.Proc.Close()
	return supervisor.Send(&wire.Report{Ready: ready})
}

// diskFull reports whether the scratch space is out of blocks or inodes.
func (r *room) diskFull() bool {
	var stat unix.Statfs_t
	if r.Root.ScratchBytes == 0 || r.Bare || unix.Fstatfs(int(r.stage.Fd()), &stat) != nil {
		return false
	}
	return stat.Bavail == 0 || stat.Ffree == 0
}
