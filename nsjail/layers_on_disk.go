package nsjail

import (
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// tmpfsHoldsLayers reports whether tmpfs takes the attributes that an upper layer needs, as it does from Linux 6.6.
func tmpfsHoldsLayers() bool {
	fd, err := unix.MemfdCreate("probe", unix.MFD_CLOEXEC)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return takesAttributes(fd)
}

func takesAttributes(fd int) bool { return unix.Fsetxattr(fd, "user.jail", []byte("y"), 0) == nil }

// putLayersOnDisk puts the upper layers in the state folder or, if that cannot hold them, copies the shares.
func (r *run) putLayersOnDisk() error {
	dir, release, err := claimFolder("layers", r.result.ID)
	if err == nil {
		r.atClose(release)
	}
	var layers rootfs.Source
	if err == nil && canHoldLayers(dir) {
		// The folder above keeps everyone else out.
		if err := dir.Chmod(0o755); err != nil {
			return err
		}
		if err := dir.Chown(r.identity.uid, r.identity.gid); err != nil {
			return err
		}
		if layers, err = rootfs.Resolve(dir.Name()); err != nil {
			return fmt.Errorf("--cow: %w", err)
		}
	}
	for i, share := range r.setup.Root.Entries {
		switch {
		case share.Kind != rootfs.Overlay:
		case layers.Path == "" || rootfs.Within(layers.Path, share.Source.Path):
			r.copyInstead(i, "before Linux 6.6 an overlay needs JAIL_HOME on a local disk, outside the share")
		default:
			r.files.layers, r.setup.Root.Layers = dir, layers
		}
	}
	if r.files.layers != nil && r.limits.DiskBytes > 0 {
		r.onReady = append(r.onReady, (*run).pollLayers)
	}
	return nil
}

func canHoldLayers(dir *os.File) bool {
	var stat unix.Statfs_t
	unfit := []int64{unix.OVERLAYFS_SUPER_MAGIC, unix.NFS_SUPER_MAGIC, unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.ECRYPTFS_SUPER_MAGIC}
	return unix.Fstatfs(int(dir.Fd()), &stat) == nil && !slices.Contains(unfit, stat.Type) && takesAttributes(int(dir.Fd()))
}

// pollLayers ends a run whose upper layers and scratch space together pass the disk limit.
func (r *run) pollLayers() error {
	var over atomic.Bool
	look := func() {
		r.files.comparing.Lock()
		defer r.files.comparing.Unlock()
		var stage unix.Statfs_t
		_ = unix.Fstatfs(int(r.ready.Stage.Fd()), &stage)
		room := int64(stage.Bavail) * stage.Bsize
		// The layers' own folders take a few blocks.
		if room += int64(4+4*len(r.files.trees)) << 12; workspace.Usage(r.files.layers, room) > room {
			over.Store(true)
			r.end(StatusSignaled)
		}
	}
	stop := make(chan struct{})
	go func() {
		for pause := pollEvery; ; {
			select {
			case <-stop:
				return
			case <-time.After(pause):
			}
			began := time.Now()
			look()
			pause = min(max(3*pollEvery, 5*time.Since(began)), time.Second)
		}
	}()
	r.atEnd(func() {
		stop <- struct{}{}
		if r.began.IsZero() {
			return
		}
		r.result.Enforcement[limitDisk] = byPolling
		if look(); over.Load() && !slices.Contains(r.result.LimitsHit, limitDisk) {
			r.result.LimitsHit = append(r.result.LimitsHit, limitDisk)
			slices.Sort(r.result.LimitsHit)
		}
	})
	return nil
}
