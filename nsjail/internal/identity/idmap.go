package identity

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/script"
)

// IDMap gives a source an idmapped mount, on which its owner's files appear to
// belong to this identity. Only root can make one.
func (i Identity) IDMap(source *rootfs.Source) error {
	// A user namespace is the only way to state a mapping, and needs a process.
	// One that has exited but is not yet reaped will do.
	pid, err := fork.Start(unix.CLONE_NEWUSER, func(*script.Script) {})
	if err != nil {
		return err
	}
	defer fork.Reap(pid)
	if err := i.MapInto(pid, int(source.UID), int(source.GID)); err != nil {
		return err
	}
	userns, err := os.Open("/proc/" + strconv.Itoa(pid) + "/ns/user")
	if err != nil {
		return err
	}
	defer userns.Close()
	return source.IDMap(userns)
}

// OpenToAll reports whether any user has the rights that a share needs, so that it works with no idmapped mount.
func OpenToAll(source rootfs.Source, writable bool) bool {
	return source.Mode&unix.S_IROTH != 0 && (!writable || source.Mode&unix.S_IWOTH != 0)
}
