package microvm

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

// rootDir is where the initramfs has the sandbox's files.
const rootDir = "/sandbox"

// enterRoot covers the sandbox's /proc, /dev and /sys with the guest's, as far as a native
// sandbox has them, and makes the sandbox the root. The ports and /dev/fuse stay behind.
func enterRoot() error {
	const shm, inert = "/dev/shm", unix.MS_NODEV | unix.MS_NOEXEC
	// /dev/shm stays the host's, where --disk bounds it.
	err := errors.Join(
		mount(rootDir+shm, shm, 0, ""),
		mount("tmpfs", rootDir+"/dev", unix.MS_NOEXEC, "mode=755"),
		mount(shm, rootDir+shm, 0, ""),
		mount("tmpfs", rootDir+"/sys", inert, "mode=755"),
	)
	for _, entry := range append(rootfs.HostSysfs(), rootfs.KernelFiles...) {
		switch place := rootDir + entry.Path; {
		case err != nil:
		case entry.Kind == rootfs.Proc:
			err = mount("proc", place, inert, "hidepid=invisible")
		case entry.Kind == rootfs.Terminals:
			err = mount("devpts", place, unix.MS_NOEXEC, "ptmxmode=666,mode=620")
		case entry.Kind == rootfs.Queues:
			err = mount("mqueue", place, inert, "")
		case entry.Kind == rootfs.System, entry.Kind == rootfs.Interfaces:
			err = mount(entry.Path, place, 0, "")
		case entry.Kind == rootfs.Device:
			err = copyDevice(entry.Path, place)
		case entry.Kind == rootfs.Link && !rootfs.Within(entry.Path, "/etc"):
			err = errors.Join(os.MkdirAll(path.Dir(place), 0o755), os.Symlink(entry.Text, place))
		}
	}
	if err != nil {
		return err
	}
	// pivot_root(2) refuses to leave an initramfs.
	if err := os.Chdir(rootDir); err != nil {
		return err
	} else if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return os.NewSyscallError("move the root", err)
	}
	return os.NewSyscallError("chroot", unix.Chroot("."))
}

func copyDevice(source, place string) error {
	var stat unix.Stat_t
	if err := unix.Stat(source, &stat); err != nil {
		return &os.PathError{Op: "stat", Path: source, Err: err}
	} else if err := unix.Mknod(place, stat.Mode, int(stat.Rdev)); err != nil {
		return &os.PathError{Op: "mknod", Path: place, Err: err}
	}
	return os.Chmod(place, 0o666)
}
