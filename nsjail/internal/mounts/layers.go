package mounts

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// placeLayers decides whether what the program writes to its trees goes to the
// state folder, and not to the stage. It must where it is to outlive a killed
// run, and where the stage cannot hold an upper layer.
func (e *Editor) placeLayers() {
	needed := e.hasShare(rootfs.Overlay) && !tmpfsHoldsLayers()
	if !needed && !e.Request.Keep {
		return
	}
	objection := e.layersObjection()
	if objection != "" && needed {
		for i := range e.shares {
			if e.shares[i].Kind == rootfs.Overlay {
				e.copyInstead(&e.shares[i], "before Linux 6.6 an overlay needs the state folder, and "+objection)
			}
		}
		if !e.Request.Keep {
			return
		}
		objection = e.layersObjection()
	}
	if objection != "" {
		e.Plan.Warn("the changes are kept only once this run ends, and are lost if it is killed, because " + objection)
		return
	}
	e.onDisk, e.Plan.Limits.Disk = true, plan.ByPolling
	for i := range e.shares {
		e.shares[i].OnDisk = e.Request.Keep && e.shares[i].Kind == rootfs.Copy
	}
	e.Plan.Note("changes are written to the state folder's disk, so the disk limit is polled")
	switch {
	case e.Plan.Limits.DiskBytes == 0:
	case e.Plan.NoSeccomp:
		e.Plan.Unconfine("fallocate can fill the state folder's disk before --disk is next polled")
	default:
		e.Plan.Spawn.DiskGuard = seccomp.NoReserving()
	}
}

func (e *Editor) hasShare(kind rootfs.Kind) bool {
	return slices.ContainsFunc(e.shares, func(share rootfs.Entry) bool { return share.Kind == kind })
}

// remoteFilesystems lack the owners, attributes or whiteouts that layers need.
var remoteFilesystems = []int64{
	unix.NFS_SUPER_MAGIC, unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.ECRYPTFS_SUPER_MAGIC,
}

// layersObjection says why the state folder cannot hold the layers, or is empty. It writes nothing.
func (e *Editor) layersObjection() string {
	const fix = "; set JAIL_HOME to a folder on a local disk, outside the shares"
	if e.Plan.Setup.Bare {
		return "it takes namespaces to put them in the state folder"
	}
	dir, err := state.Dir(state.State)
	if err != nil {
		return err.Error()
	}
	dir = hostfs.ResolveExisting(dir)
	for _, share := range e.shares {
		if share.Kind == rootfs.Overlay && rootfs.Within(dir, share.Source.Path) {
			return dir + " lies in the share" + fix
		}
	}
	// A copy that is not told to leave it out would copy itself without end.
	holdsDir := func(share rootfs.Entry) bool {
		return share.Kind != rootfs.Share && rootfs.Within(dir, share.Source.Path)
	}
	if e.Request.AllowSecrets && slices.ContainsFunc(e.fromHost(), holdsDir) {
		return dir + " lies in the copy" + fix
	}
	existing := dir
	for !hostfs.Exists(existing) && existing != "/" {
		existing = path.Dir(existing)
	}
	var stat unix.Statfs_t
	_, attributeErr := unix.Getxattr(existing, probeAttribute, nil)
	switch err := unix.Statfs(existing, &stat); {
	case err != nil, slices.Contains(remoteFilesystems, stat.Type),
		e.hasShare(rootfs.Overlay) && (stat.Type == unix.OVERLAYFS_SUPER_MAGIC || attributeErr != unix.ENODATA):
		return "the filesystem of " + dir + " cannot hold them" + fix
	case stat.Flags&unix.ST_NOEXEC != 0 && e.Request.Keep && (e.hasShare(rootfs.Copy) || len(e.inputs) > 0):
		return dir + " is mounted noexec" + fix
	}
	return ""
}

// probeAttribute is never set. Asking for it gives ENODATA only where it could be.
const probeAttribute = "user.jail"

// tmpfsHoldsLayers reports whether tmpfs takes the attributes that an upper layer needs, as it does from Linux 6.6.
func tmpfsHoldsLayers() bool {
	fd, err := unix.MemfdCreate("probe", unix.MFD_CLOEXEC)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.Fgetxattr(fd, probeAttribute, nil)
	return err == unix.ENODATA
}
