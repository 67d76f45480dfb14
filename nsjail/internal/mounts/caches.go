package mounts

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
	"github.com/jail/jail/seccomp"
)

// PrepareCaches checks that the state folder can take what a program writes to its caches, and guards that disk.
func (e *Editor) PrepareCaches() error {
	probe := Editor{Plan: e.Plan, View: View{shares: []rootfs.Entry{{Kind: rootfs.Overlay, Source: rootfs.Source{Path: os.DevNull}}}}}
	if objection := probe.layersObjection(); objection != "" {
		return errors.New("a cache is made of overlay layers, and " + objection)
	}
	// This run may be the one that creates the folder, and hideState passes over one that is missing.
	if dir, err := state.Dir(state.Caches.Kind); err == nil && !e.Request.AllowSecrets {
		e.hide(e.ShownAt(hostfs.ResolveExisting(dir))...)
	}
	e.Plan.WritesToHost, e.Plan.Setup.SendStage = true, true
	if e.Plan.Limits.DiskBytes == 0 {
		return nil
	}
	e.Plan.Note("caches are written to the state folder's disk, so their share of the disk limit is polled")
	e.Plan.Limits.Disk = plan.ByPolling
	if e.Plan.NoSeccomp {
		e.Plan.Unconfine("fallocate can fill the state folder's disk before --disk is next polled")
	} else {
		e.Plan.Spawn.DiskGuard = seccomp.NoReserving()
	}
	return nil
}

// Project returns the folder whose caches a run gets: the top of the repository that the
// caller is in, or else the working folder. isKnown says whether a folder has caches already.
//
// A program could plant a .git above two projects, or remove the one between a project and an
// outer repository, to have a later run take another's cache. So neither leads the search upwards.
func (e *Editor) Project(isKnown func(folder string) bool) (string, error) {
	cwd, err := rootfs.Resolve(".")
	if err != nil {
		return "", fmt.Errorf("find the project: %w", err)
	}
	if err := e.RefusePlantedLinks([]string{"."}); err != nil {
		return "", err
	}
	places := FindSensitive()
	for dir := cwd.Path; dir != "/"; dir = path.Dir(dir) {
		// A home folder may be a repository of dotfiles, and anyone can make /tmp/.git.
		source, err := rootfs.Resolve(dir)
		if err != nil || source.UID != cwd.UID || source.Mode&0o002 != 0 && dir != cwd.Path || places.Objection(source) != "" {
			break
		}
		if dotGit := path.Join(dir, ".git"); e.Host.KindOf(dotGit) != 0 {
			if e.WrittenIn(dotGit, readPointer(&e.Host, dotGit)) == "" {
				return dir, e.Host.Err
			}
			break
		} else if isKnown(dir) {
			break
		}
	}
	return cwd.Path, e.Host.Err
}

// CacheBase returns the caller's own cache, for a sandbox's to start from. It is zero if there is none, or it is unfit.
func (e *Editor) CacheBase(name string) (rootfs.Source, error) {
	base, err := rootfs.Resolve(name)
	if err != nil || !base.IsDir() {
		return rootfs.Source{}, nil //nolint:nilerr // the tool has yet to make one
	}
	if err := e.RefusePlantedLinks([]string{name}); err != nil {
		return rootfs.Source{}, err
	}
	if objection := e.baseObjection(base); objection != "" {
		e.Plan.Warn("--cache does not start from your own " + base.Path + ", because " + objection)
		return rootfs.Source{}, nil
	}
	return base, nil
}

func (e *Editor) baseObjection(base rootfs.Source) string {
	places := FindSensitive()
	inBase := func(name string) bool { return rootfs.Within(name, base.Path) }
	writable := slices.DeleteFunc(e.fromHost(), func(share rootfs.Entry) bool { return !share.Writable })
	switch objection := places.Objection(base); {
	case objection != "":
		return "it " + objection
	case slices.ContainsFunc(places.state, inBase), slices.ContainsFunc(places.credentials, inBase):
		return "it holds credentials, or jail's own state"
	case slices.ContainsFunc(writable, func(share rootfs.Entry) bool { return inBase(share.Source.Path) }):
		return "it is, or holds, a folder that the program works in"
	case e.HidesPartOf(base.Path):
		return "--hide names a part of it"
	}
	// In a user namespace the kernel refuses a lower layer that would reveal what a mount covers.
	beneath, _ := mountinfo.GetMounts(func(mount *mountinfo.Info) (skip, stop bool) {
		return mount.Mountpoint == base.Path || !inBase(mount.Mountpoint), false
	})
	if len(beneath) > 0 {
		return beneath[0].Mountpoint + " is mounted beneath it"
	}
	return e.cannotCopyUp(base)
}

// IsSecretName reports whether a file is hidden for its name alone.
func IsSecretName(name string) bool { return hasSecretName(name) }

// IsVacant reports whether a folder can be made at a place, and would lie in no share or system folder.
func (v *View) IsVacant(place string) bool {
	mount := v.MountAt(place)
	if mount == nil && v.root.Base.Path != "" {
		resolved, err := v.followInImage(place)
		return err == nil && resolved == place && !v.BaseHas(place)
	}
	return mount == nil || mount.Kind == rootfs.Scratch && !v.IsCopied(place)
}

func (v *View) followInImage(place string) (string, error) {
	base := image.Image{Root: v.root.Base.Path}
	return base.Follow(place, v.HasOwn)
}

// MakeWritable gives a vacant place scratch space, beneath whatever is mounted in it.
func (e *Editor) MakeWritable(place string) {
	if e.MountAt(place) == nil {
		e.root.Entries = slices.Insert(e.root.Entries, 0, rootfs.Entry{Kind: rootfs.Scratch, Path: place, Dir: true, Writable: true})
	}
}

// AddCache mounts a cache over base, which may be zero, and returns its place. That
// differs from the one given where the image's symlinks lead elsewhere.
func (e *Editor) AddCache(name, place string, base rootfs.Source) (_ string, err error) {
	if e.root.Base.Path != "" && e.MountAt(place) == nil {
		if place, err = e.followInImage(place); err != nil {
			return "", err
		}
	}
	top, _, _ := strings.Cut(place[1:], "/")
	mount, hostPath := e.MountAt(place), e.HostPathAt(place)
	switch {
	case e.HasOwn(place), top == "proc", top == "sys", slices.ContainsFunc(e.inputs, func(in *Tree) bool { return rootfs.Within(in.Place, place) }):
		return "", fmt.Errorf("it would cover what the sandbox has at or beneath %s; give it a folder of its own", place)
	case mount != nil && mount.Cache != "":
		return "", fmt.Errorf("%s lies in the cache %s; give it a folder of its own", place, mount.Cache)
	case hostPath != "" && len(rootfs.LinksTo(hostPath)) > 0:
		// A program could plant one, to have its cache cover the tests that judge it, and with no change to show.
		return "", fmt.Errorf("the way to %s has a symlink in a share; name the folder itself", place)
	case hostPath != "" && !hostfs.Exists(hostPath):
		return "", fmt.Errorf("%s lies in a share, where jail makes nothing; run mkdir %s first", place, hostfs.Quote(hostPath))
	}
	e.root.Entries = append(e.root.Entries, rootfs.Entry{Kind: rootfs.Overlay, Path: place, Source: base, Dir: true, Writable: true, OnDisk: true, Cache: name})
	return place, nil
}
