package mounts

import (
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// accountFiles are generated, but a program that may write to the root can add to them, and a snapshot keeps that.
var accountFiles = []string{"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", systemGitConfig}

// LayerRoot puts the skeleton where [Editor.PlaceLayers] has decided, and makes it the upper layer of the root if the request needs that.
func (e *Editor) LayerRoot() {
	root, request := &e.root, &e.Request
	root.Layered = (request.FromSnapshot || request.WritableRoot) && root.Upper.Path == ""
	inputsOnDisk := slices.ContainsFunc(root.Entries, func(entry rootfs.Entry) bool { return entry.Kind == rootfs.Scratch && entry.OnDisk })
	root.SkeletonOnDisk = request.DiskBacked || root.Layered && (inputsOnDisk || !tmpfsHoldsLayers())
	for i := range root.Entries {
		if entry := &root.Entries[i]; entry.Kind == rootfs.Scratch && root.SkeletonOnDisk {
			entry.OnDisk = false // it needs no mount of its own to be there
		}
	}
	if request.DiskBacked {
		e.Plan.Note("the scratch space is on the state folder's disk")
	}
	// What a lower layer has there would look like an output, and never come back.
	if mount := e.MountAt(plan.OutDir); root.Layered && mount != nil && mount.Kind == rootfs.Scratch {
		root.Opaque = append(root.Opaque, plan.OutDir)
	}
	if !root.Layered || !request.WritableRoot {
		return
	}
	root.WritableRoot, root.OneScratchMount = true, false
	if root.Packaged != "" {
		root.OwnedPackaged, _ = rootfs.Resolve(root.Packaged) // --plan may come before the first run has made it
	}
	if !e.Plan.NoLandlock {
		e.Plan.Unconfine("Landlock allows writes beneath /, so only the mounts keep system folders and shares read-only, and a named pipe in a share can be written")
	}
}

// StackOnRoot puts a snapshot's layer beneath the skeleton. copies are the places where that holds an earlier --in copy.
func (e *Editor) StackOnRoot(layer string, rootChanged bool, copies []workspace.Text) error {
	e.showsRootChanges = rootChanged
	// Through a new copy, the old one would show what has since been removed or hidden.
	for _, in := range e.inputs {
		if in.Source.IsDir() && slices.Contains(copies, workspace.Text(in.Place)) {
			e.root.Opaque = append(e.root.Opaque, in.Place)
		}
	}
	if err := e.stack("/", layer); err != nil {
		return err
	}
	e.root.Entries = slices.DeleteFunc(e.root.Entries, func(entry rootfs.Entry) bool {
		return entry.Kind == rootfs.File && slices.Contains(accountFiles, entry.Path) && rootfs.Has(layer, entry.Path)
	})
	return nil
}

// StackOnTree puts a snapshot's layer over the source of an overlay.
func (e *Editor) StackOnTree(tree Tree, layer string) error {
	dir, err := os.Open(layer)
	if err != nil {
		return err
	}
	defer dir.Close()
	for name := range tree.Skip {
		if link := (workspace.Layer{Base: dir}).LinkOnWay(name); link != "" {
			return fmt.Errorf("%s/%s: %w", tree.Place, link, workspace.ErrRedirects)
		}
	}
	return e.stack(tree.Place, layer)
}

func (e *Editor) stack(place, layer string) error {
	source, err := rootfs.Resolve(layer)
	if err == nil {
		e.root.Stack = append(e.root.Stack, rootfs.Layer{Path: place, Source: source})
	}
	return err
}

// HasLowerFolders reports whether the program may meet a folder that comes from beneath an overlay, where it can write.
func (v *View) HasLowerFolders() bool {
	return v.root.Layered || slices.ContainsFunc(v.root.Entries, func(entry rootfs.Entry) bool { return entry.Kind == rootfs.Overlay })
}

// SkeletonParts says, by their paths from its top, what a snapshot takes of the skeleton: not what jail itself put there, which
// is in skip, nor the implied folders above that unless they hold more. altered reports whether a generated file no longer holds a text.
func (v *View) SkeletonParts(altered func(place, text string) bool) (skip, opaque, implied map[string]bool) {
	skip, opaque, implied = map[string]bool{"dev": true}, map[string]bool{}, map[string]bool{"": true}
	if v.reserved != "" {
		skip[v.reserved[1:]] = true
	}
	for _, dir := range rootfs.Merged {
		implied[dir[1:]] = true
	}
	for i, entry := range v.root.Entries {
		name := entry.Path[1:]
		switch {
		case entry.Kind == rootfs.Mask, entry.Kind == rootfs.Pin:
			continue
		case entry.Kind == rootfs.Scratch && entry.Writable && entry.Path != plan.OutDir:
			// Unless the root is layered, it hides what an image has there.
			opaque[name] = !v.root.Layered && rootfs.MountAt(v.root.Entries[:i], entry.Path) == nil
		case entry.Kind != rootfs.File || !slices.Contains(accountFiles, entry.Path) || !altered(entry.Path, entry.Text):
			skip[name] = true
		}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			implied[dir] = true
		}
	}
	return skip, opaque, implied
}
