package calls

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
	"github.com/jail/jail/seccomp"
)

// setGroupID makes, for the program, a chmod that gives a folder of its own the set-group-id
// bit. There the bit only passes a group on, but a filter cannot tell a folder from a file.
// The call is never let through, since the program could put a file in the folder's place.
func (s Server) setGroupID(call *seccomp.Call) bool {
	dir, args := call.SplitAt(call.Name != "chmod")
	mode, flags, name := args[0], 0, ""
	if call.Name != "fchmod" {
		mode, name = args[1], call.ReadPath(args[0])
	}
	if call.Name == "fchmodat2" && args[2]&unix.AT_SYMLINK_NOFOLLOW != 0 {
		flags = unix.O_NOFOLLOW
	}
	if mode&(unix.S_ISUID|unix.S_ISGID) != unix.S_ISGID {
		return false
	}
	// This is how the C library changes the mode of an O_PATH descriptor.
	if number, err := strconv.Atoi(strings.TrimPrefix(name, "/proc/self/fd/")); err == nil && path.IsAbs(name) {
		name = "."
		dir = number
	} else if call.Name == "fchmod" {
		name = "."
	}
	folder, err := openFolder(call, call.Absolute(dir, name), flags)
	if err != nil {
		return false
	}
	defer unix.Close(folder)
	// A root supervisor could change any folder, so it must check what the kernel would have.
	var stat unix.Stat_t
	id := s.Plan.Identity
	if unix.Fstat(folder, &stat) != nil || int(stat.Uid) != id.UID || os.Geteuid() == 0 && int(stat.Gid) != id.GID {
		return false
	}
	errno, _ := errors.AsType[unix.Errno](unix.Chmod(descriptorPath(folder), uint32(mode&0o7777)))
	call.Return(errno)
	return true
}

// prepareRename rebuilds in the upper layer a folder that is about to be renamed in an overlay. In a user namespace
// overlayfs has no redirect_dir, so it gives EXDEV for one that came from a lower layer, as it still will if this fails.
func (s Server) prepareRename(call *seccomp.Call) {
	dir, args := call.SplitAt(call.Name != "rename")
	parentPath, name := path.Split(strings.TrimRight(call.Absolute(dir, call.ReadPath(args[0])), "/"))
	parent, err := openFolder(call, parentPath, 0)
	if err != nil {
		return
	}
	defer unix.Close(parent)
	var stat unix.Stat_t
	if name == "." || name == ".." || unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return
	}
	place, _ := os.Readlink(descriptorPath(parent))
	if s.Plan.Engine != nil { // runsc's file server has the sandbox's root as its chroot
		place = call.PathOf(descriptorPath(parent))
	}
	if place == "" || !s.comesFromBelow(place, name) || !isOnOverlay(call, parent) || !canLand(call, parent) {
		return
	}
	copyUp := workspace.CopyUp{UID: s.Plan.Identity.UID, GID: s.Plan.Identity.GID, Wanted: call.IsWaiting}
	if s.isInMemory(place) { // a cgroup would charge this copy to us
		copyUp.MaxBytes = s.Plan.Limits.MemoryBytes
	}
	_ = copyUp.Folder(parent, name)
}

// isInMemory reports whether the upper layer at a place is on the stage.
func (s Server) isInMemory(place string) bool {
	root := &s.Plan.Setup.Root
	if mount := rootfs.MountAt(root.Entries, place); mount != nil && mount.Kind == rootfs.Overlay {
		return !mount.OnDisk
	}
	return !root.SkeletonOnDisk
}

// comesFromBelow reports whether a lower layer has a name in a folder that the program may write to. Landlock does not bind us.
func (s Server) comesFromBelow(folder, name string) bool {
	root, top := &s.Plan.Setup.Root, "/"
	switch mount := rootfs.MountAt(root.Entries, folder); {
	case mount != nil && mount.Kind == rootfs.Overlay:
		top = mount.Path
	case !root.Layered, mount == nil && !root.WritableRoot, mount != nil && (mount.Kind != rootfs.Scratch || !mount.Writable):
		return false
	}
	// A Landlock rule holds a scratch folder by its inode, so that folder must not be rebuilt.
	inside := path.Join(folder, name)
	if top == "/" && slices.ContainsFunc(root.Entries, func(entry rootfs.Entry) bool { return rootfs.Within(entry.Path, inside) }) {
		return false
	}
	return slices.ContainsFunc(root.LowerLayers(top), func(layer string) bool { return rootfs.Has(layer, path.Join("/", inside[len(top):])) })
}

// canLand reports whether a rename's new name is on the mount of the folder from, and is free or an empty folder.
func canLand(call *seccomp.Call, from int) bool {
	dir, address := unix.AT_FDCWD, call.Args[1]
	if call.Name != "rename" {
		dir, address = int(int32(call.Args[2])), call.Args[3]
	}
	parentPath, name := path.Split(strings.TrimRight(call.Absolute(dir, call.ReadPath(address)), "/"))
	to, err := openFolder(call, parentPath, 0)
	if err != nil {
		return false
	}
	defer unix.Close(to)
	if mountID(to) != mountID(from) {
		return false
	}
	taken, err := os.OpenFile(descriptorPath(to)+"/"+name, unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return os.IsNotExist(err)
	}
	defer taken.Close()
	names, _ := taken.Readdirnames(1)
	return len(names) == 0
}

func mountID(fd int) int {
	var stat unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat) != nil {
		return -1
	}
	return int(stat.Mnt_id)
}

// isOnOverlay goes by the mount, since a program can bring another share to an overlay's path by renaming the folders above them.
func isOnOverlay(call *seccomp.Call, folder int) bool {
	table, err := os.Open(call.Proc + "/mountinfo")
	if err != nil {
		return false
	}
	defer table.Close()
	id := mountID(folder)
	found, _ := mountinfo.GetMountsFromReader(table, func(mount *mountinfo.Info) (skip, stop bool) { return mount.ID != id, false })
	return len(found) == 1 && found[0].FSType == "overlay" && (found[0].Source == rootfs.OverlaySource || found[0].Source == rootfs.LayeredSource)
}

// openFolder opens an absolute path as the thread would, through its mounts and never out of its root.
func openFolder(call *seccomp.Call, name string, flags int) (int, error) {
	root, err := unix.Open(call.Proc+"/root", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	how := &unix.OpenHow{Flags: uint64(flags | unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC), Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	// openat2(2) fails a ".." with EAGAIN whenever anything on the host is renamed or mounted.
	for range 1000 {
		if !call.IsWaiting() {
			break
		} else if fd, err := unix.Openat2(root, name, how); err != unix.EAGAIN {
			return fd, err
		}
	}
	return -1, unix.EAGAIN
}

func descriptorPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }
