package mounts

import (
	"fmt"
	"path"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/git"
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
	for _, share := range slices.Clone(e.shares) {
		if !isCopyOnWrite(share) {
			continue
		}
		if repository, ok := e.worktreeRepository(share); ok {
			if err := e.addCopyOnWrite(repository, hostMounts); err != nil {
				return err
			}
			e.gitDirs = append(e.gitDirs, repository.Target)
		}
	}
	return nil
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
			share.Source.Path, repository.Source, plan.Quote(repository.Source+":"+repository.Target)))
		return repository, false
	}
	return repository, true
}

// readPointer returns the one line of a small regular file, or "" if there is no such file or it can be no path.
func readPointer(host *hostfs.Inspector, name string) string {
	if host.KindOf(name) != unix.S_IFREG {
		return ""
	}
	text, whole := host.Read(name, unix.PathMax)
	if !whole {
		return ""
	}
	return git.ExactPointer(text)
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
