package nsjail

import (
	"errors"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// placeLayers decides whether what the program writes to its trees goes to the
// state folder, and not to the stage. It must where it is to outlive a killed
// run, and where the stage cannot hold an upper layer.
func (s *spec) placeLayers() {
	needed := s.hasShare(rootfs.Overlay) && !tmpfsHoldsLayers()
	if !needed && !s.policy.Keep {
		return
	}
	objection := s.layersObjection()
	if objection != "" && needed {
		for i := range s.shares {
			if s.shares[i].Kind == rootfs.Overlay {
				s.copyInstead(&s.shares[i], "before Linux 6.6 an overlay needs the state folder, and "+objection)
			}
		}
		if !s.policy.Keep {
			return
		}
		objection = s.layersObjection()
	}
	if objection != "" {
		s.warn("the changes are kept only once this run ends, and are lost if it is killed, because " + objection)
		return
	}
	s.files.onDisk = true
	for i := range s.shares {
		s.shares[i].OnDisk = s.policy.Keep && s.shares[i].Kind == rootfs.Copy
	}
	s.notes = append(s.notes, "changes are written to the state folder's disk, so the disk limit is polled")
	if s.limits.DiskBytes == 0 {
		return
	} else if s.waives(Seccomp) {
		s.unconfine("fallocate can fill the state folder's disk before --disk is next polled")
	} else {
		s.spawn.DiskGuard = seccomp.NoReserving()
	}
}

func (s *spec) hasShare(kind rootfs.Kind) bool {
	return slices.ContainsFunc(s.shares, func(share rootfs.Entry) bool { return share.Kind == kind })
}

// inputsOnDisk reports whether the working folder, which holds the inputs, is among the layers.
func (s *spec) inputsOnDisk() bool {
	return s.files.onDisk && s.policy.Keep && len(s.files.inputs) > 0
}

// remoteFilesystems lack the owners, attributes or whiteouts that layers need.
var remoteFilesystems = []int64{
	unix.NFS_SUPER_MAGIC, unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.ECRYPTFS_SUPER_MAGIC,
}

// layersObjection says why the state folder cannot hold the layers, or is empty. It writes nothing.
func (s *spec) layersObjection() string {
	const fix = "; set JAIL_HOME to a folder on a local disk, outside the shares"
	if s.setup.Bare {
		return "it takes namespaces to put them in the state folder"
	}
	dir, err := state.Dir(state.State)
	if err != nil {
		return err.Error()
	}
	dir = resolveLoosely(dir)
	for _, share := range s.shares {
		if share.Kind == rootfs.Overlay && rootfs.Within(dir, share.Source.Path) {
			return dir + " lies in the share" + fix
		}
	}
	// A copy that is not told to leave it out would copy itself without end.
	holdsDir := func(share rootfs.Entry) bool {
		return share.Kind != rootfs.Share && rootfs.Within(dir, share.Source.Path)
	}
	if s.policy.AllowSecrets && slices.ContainsFunc(s.placesFromHost(), holdsDir) {
		return dir + " lies in the copy" + fix
	}
	existing := dir
	for !exists(existing) && existing != "/" {
		existing = path.Dir(existing)
	}
	var stat unix.Statfs_t
	_, attributeErr := unix.Getxattr(existing, probeAttribute, nil)
	switch err := unix.Statfs(existing, &stat); {
	case err != nil, slices.Contains(remoteFilesystems, stat.Type),
		s.hasShare(rootfs.Overlay) && (stat.Type == unix.OVERLAYFS_SUPER_MAGIC || attributeErr != unix.ENODATA):
		return "the filesystem of " + dir + " cannot hold them" + fix
	case stat.Flags&unix.ST_NOEXEC != 0 && s.policy.Keep && (s.hasShare(rootfs.Copy) || len(s.files.inputs) > 0):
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

// makeLayers makes the folder that placeLayers decided on.
func (r *run) makeLayers() (err error) {
	if r.files.pending != nil {
		r.files.layers = r.files.pending.Layers
	} else {
		var release func()
		if r.files.layers, release, err = kept.Claim(state.Layers, r.result.ID); err != nil {
			return err
		}
		r.atClose(release)
	}
	// The folder above keeps everyone else out.
	if err := errors.Join(r.files.layers.Chmod(0o755), r.files.layers.Chown(r.identity.uid, r.identity.gid)); err != nil {
		return err
	}
	r.setup.Root.Layers, err = rootfs.Resolve(r.files.layers.Name())
	return err
}

// baseOf returns the folder beneath which a path inside, in a Scratch or Copy entry, has its [rootfs.ScratchPath].
func (r *run) baseOf(inside string) *os.File {
	holders := slices.DeleteFunc(slices.Clone(r.setup.Root.Entries), func(entry rootfs.Entry) bool {
		return entry.Kind != rootfs.Scratch && entry.Kind != rootfs.Copy
	})
	if holder := rootfs.Holder(holders, inside); holder != nil && holder.OnDisk {
		return r.files.layers
	}
	return r.ready.Stage
}
