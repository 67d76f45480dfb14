package mounts

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/rootfs"
)

// Reserve has a folder at the top of the root hold only what jail puts there, and keeps it out of snapshots.
func (e *Editor) Reserve(dir string) error {
	e.reserved = dir
	// A symlink in one share could lead another's mount into that folder, or over the system's libraries.
	for _, share := range e.shares {
		if link := e.strayLinkTo(share.Path); link != "" {
			return errors.New("the way to the share at " + share.Path + " has the symlink " + link + ", which leads out of its own share; choose another destination with SRC:DST")
		}
	}
	if e.root.Layered {
		e.root.Opaque = append(e.root.Opaque, dir)
	} else if e.root.Base.Path != "" && rootfs.Has(e.root.Base.Path, dir) {
		return errors.New("the image has " + dir + ", which jail keeps for itself; import the image without it")
	}
	return nil
}

// strayLinkTo returns a host symlink on the way to a place in a share, unless the whole way stays in that share.
func (v *View) strayLinkTo(place string) string {
	outer := v.ShareAt(path.Dir(place))
	if outer == nil || outer.Source.Path == "" {
		return ""
	}
	leaves := func(hostPath string) bool {
		rest, found := strings.CutPrefix(hostPath, outer.Source.Path+"/")
		return !found || v.ShareAt(path.Dir(path.Join(outer.Path, rest))).Path != outer.Path
	}
	name := outer.Source.Path + strings.TrimPrefix(place, outer.Path)
	target, err := rootfs.Resolve(name)
	for _, link := range rootfs.LinksTo(name) {
		if err != nil || leaves(target.Path) || leaves(link.Path) || path.IsAbs(link.Text) && outer.Path != outer.Source.Path {
			return link.Path
		}
	}
	return ""
}

// CouldPlant returns the host folder, if any, through which a run like this one could choose what is at an absolute path.
func (e *Editor) CouldPlant(name string) string {
	way := []string{hostfs.ResolveExisting(name)}
	for _, link := range rootfs.LinksTo(name) {
		way = append(way, link.Path)
	}
	for _, folder := range e.changeablePaths() {
		if slices.ContainsFunc(way, func(step string) bool { return rootfs.Within(step, folder) }) {
			return folder
		}
	}
	return ""
}

// WritesRoot reports whether the program can write outside its scratch folders and shares.
func (v *View) WritesRoot() bool { return v.root.WritableRoot }

// loaderFiles are where a dynamic loader finds itself, its settings and its libraries; see ld.so(8).
var loaderFiles = []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/etc/ld.so.preload"}

// ChoosesLibraries names what, if not the host, decides which code a dynamic program loads when the sandbox starts.
func (v *View) ChoosesLibraries() string {
	switch {
	case v.root.Base.Path != "":
		return "the image"
	case v.showsRootChanges:
		return "the snapshot"
	}
	for _, entry := range v.root.Entries {
		overlaps := slices.ContainsFunc(loaderFiles, func(name string) bool { return hostfs.Overlaps(name, entry.Path) })
		if overlaps && (entry.Writable || entry.Source.Path != "" && entry.Source.Path != entry.Path) {
			return "the share at " + entry.Path
		}
	}
	return ""
}
