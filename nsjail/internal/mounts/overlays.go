package mounts

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/seccomp"
)

func (e *Editor) addOverlays() error {
	if len(e.Request.CopyOnWrite) == 0 {
		return nil
	}
	hostMounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return fmt.Errorf("--cow: list the host's mounts: %w; copy the folder with --in", err)
	}
	for _, share := range e.Request.CopyOnWrite {
		if err := e.addCopyOnWrite(share, hostMounts); err != nil {
			return err
		}
	}
	for _, share := range e.copyOnWriteShares() {
		if repository, ok := e.worktreeRepository(share); ok {
			if err := e.addCopyOnWrite(repository, hostMounts); err != nil {
				return err
			}
			e.gitDirs = append(e.gitDirs, repository.Target)
		}
	}
	return nil
}

func (v *View) copyOnWriteShares() []rootfs.Entry {
	return slices.DeleteFunc(v.Shares(), func(share rootfs.Entry) bool { return !isCopyOnWrite(share) })
}

// addCopyOnWrite adds an overlay or, where that cannot serve, a copy whose Text says why.
func (e *Editor) addCopyOnWrite(share Share, hostMounts []*mountinfo.Info) error {
	entry := rootfs.Entry{Kind: rootfs.Overlay, Writable: true}
	if source, err := rootfs.Resolve(share.Source); err == nil {
		if !source.IsDir() {
			return fmt.Errorf("--cow %s: only a folder can be shared copy-on-write; copy a file with --in", share.Source)
		}
		entry.Source = source
		beneath := func(mount *mountinfo.Info) bool {
			return mount.Mountpoint != source.Path && rootfs.Within(mount.Mountpoint, source.Path)
		}
		// In a user namespace the kernel refuses a lower layer that would reveal what a mount covers.
		if i := slices.IndexFunc(hostMounts, beneath); i >= 0 {
			e.copyInstead(&entry, hostMounts[i].Mountpoint+" is mounted beneath it")
		} else if why := e.cannotCopyUp(source); why != "" {
			e.copyInstead(&entry, why)
		}
	}
	return e.addShare("--cow", share, entry)
}

// worktreeRepository returns the repository that a share is a linked worktree of, unless it shows already.
// Each must name the other, and one of the two must do so in a file that no program could have written.
func (e *Editor) worktreeRepository(share rootfs.Entry) (repository Share, ok bool) {
	dotGit := path.Join(share.Source.Path, ".git")
	pointer := readPointer(&e.Host, dotGit)
	named, ok := git.ExactDotGit(pointer)
	if !ok {
		return repository, false
	}
	own, found := e.Host.Resolve(hostfs.From(share.Source.Path, named))
	if !found || rootfs.Within(own.Path, share.Source.Path) || path.Base(path.Dir(own.Path)) != "worktrees" {
		return repository, false
	}
	backPointer := readPointer(&e.Host, own.Path+"/gitdir")
	back, _ := e.Host.Resolve(hostfs.From(own.Path, backPointer))
	repository = Share{Source: path.Join(own.Path, "../.."), Target: path.Join(hostfs.From(share.Path, named), "../..")}
	if back.Path != dotGit || !e.Host.Exists(repository.Source+"/objects") || slices.Contains(e.ShownAt(repository.Source), repository.Target) {
		return repository, false
	}
	if e.WrittenIn(dotGit, pointer) != "" && e.WrittenIn(own.Path+"/gitdir", backPointer) != "" {
		e.Plan.Warn(fmt.Sprintf("%s is a worktree of %s only by the word of files that a program could have written, so git will not work in it; if you trust that, add --cow %s",
			share.Source.Path, repository.Source, hostfs.Quote(repository.Source+":"+repository.Target)))
		return repository, false
	}
	return repository, true
}

// readPointer returns the one line of a small regular file, or "" if there is no such file or it can be no path.
func readPointer(host *hostfs.Inspector, name string) string {
	if host.KindOf(name) != unix.S_IFREG {
		return ""
	}
	if text, whole := host.Read(name, unix.PathMax); whole {
		return git.ExactPointer(text)
	}
	return ""
}

// cannotCopyUp says why an overlay could change nothing in a source, or is empty.
// It copies up only files whose owner and group the sandbox has an id for.
func (e *Editor) cannotCopyUp(source rootfs.Source) string {
	if !e.Plan.Identity.RemapRoot {
		if int(source.UID) != e.Plan.Identity.UID || int(source.GID) != e.Plan.Identity.GID {
			return "its owner or group is not your own"
		}
		return ""
	}
	err := e.Plan.Identity.IDMap(&source)
	wire.CloseAll(source.Tree)
	if err != nil {
		return "its filesystem cannot lend the owner's rights"
	}
	return ""
}

func (e *Editor) copyInstead(share *rootfs.Entry, why string) {
	share.Kind, share.Text = rootfs.Copy, why
	e.Plan.Note(share.Source.Path + " is copied whole, as with --in, because " + why)
}

// PlaceLayers decides whether what the program writes goes to the state folder, and not to the stage. It must
// where it is to outlive a killed run, to be written before the stage exists, or to be more than the stage can hold.
func (e *Editor) PlaceLayers() error {
	request := &e.Request
	e.Plan.Setup.SendStage = true
	layered := request.FromSnapshot || request.WritableRoot
	oldKernel := (layered || e.hasShare(rootfs.Overlay)) && !tmpfsHoldsLayers()
	needed := e.hasShare(rootfs.Overlay) && (oldKernel || request.FromKept || request.FromSnapshot && request.Keep)
	if !needed && !oldKernel && !request.Keep && !request.DiskBacked {
		return nil
	}
	objection := e.layersObjection()
	switch {
	case objection == "":
	case request.DiskBacked:
		return errors.New("--disk-backed needs the state folder, and " + objection)
	case layered && oldKernel:
		return errors.New("before Linux 6.6, --from and --writable-root need the state folder, and " + objection)
	case needed:
		when := "to start from earlier changes"
		if oldKernel {
			when = "before Linux 6.6"
		}
		for i := range e.shares {
			if e.shares[i].Kind == rootfs.Overlay {
				e.copyInstead(&e.shares[i], when+" an overlay needs the state folder, and "+objection)
			}
		}
		if !request.Keep {
			return nil
		}
		objection = e.layersObjection()
	}
	if objection != "" {
		e.Plan.Warn("the changes are kept only once this run ends, and are lost if it is killed, because " + objection)
		return nil
	}
	e.onDisk, e.Plan.Limits.Disk = true, plan.ByPolling
	for i := range e.shares {
		e.shares[i].OnDisk = e.shares[i].Kind == rootfs.Overlay || (request.Keep || request.DiskBacked) && e.shares[i].Kind == rootfs.Copy
	}
	e.Plan.Note("changes are written to the state folder's disk, so the disk limit is polled")
	switch {
	case e.Plan.Limits.DiskBytes == 0:
	case e.Plan.NoSeccomp:
		e.Plan.Unconfine("fallocate can fill the state folder's disk before --disk is next polled")
	default:
		e.Plan.Spawn.DiskGuard = seccomp.NoReserving()
	}
	return nil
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
		(e.hasShare(rootfs.Overlay) || e.Request.FromSnapshot || e.Request.WritableRoot) && (stat.Type == unix.OVERLAYFS_SUPER_MAGIC || attributeErr != unix.ENODATA):
		return "the filesystem of " + dir + " cannot hold them" + fix
	case stat.Flags&unix.ST_NOEXEC != 0 && (e.Request.DiskBacked || e.Request.Keep && (e.hasShare(rootfs.Copy) || len(e.inputs) > 0)):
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
