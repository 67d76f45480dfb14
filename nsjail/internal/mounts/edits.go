package mounts

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
)

// hide covers each place with something empty.
func (e *Editor) hide(places ...string) {
	for _, place := range places {
		e.mask(rootfs.Entry{Kind: rootfs.Mask, Path: place})
	}
}

func (e *Editor) mask(entry rootfs.Entry) {
	if e.isMasked(entry.Path) {
		return
	}
	// A folder above it could otherwise be moved to where the next run does not look.
	if hostPath := e.HostPathAt(entry.Path); hostPath != "" {
		e.pinAncestors(path.Dir(hostPath))
	}
	e.root.Entries = append(e.root.Entries, entry)
}

func (e *Editor) isMasked(place string) bool {
	entries := e.root.Entries
	for i := range entries {
		if entries[i].Kind == rootfs.Mask && rootfs.Within(place, entries[i].Path) {
			return true
		}
	}
	return false
}

// leaveOut keeps a resolved host path out of the copies that it lies in.
func (e *Editor) leaveOut(hostPath string) {
	for _, in := range e.inputs {
		if hostPath != in.Source.Path && rootfs.Within(hostPath, in.Source.Path) && !slices.Contains(in.Hidden, hostPath) {
			in.Hidden = append(in.Hidden, hostPath)
			e.Plan.Note(hostPath + " is hidden: the copy leaves it out")
		}
	}
}

// pinAncestors keeps a host folder or symlink, and the folders above it, from
// being moved or removed through any writable share.
func (e *Editor) pinAncestors(hostPath string) {
	if hostPath == "/" || e.pinned[hostPath] || !e.WritesToHost() {
		return
	}
	e.pinned.Add(hostPath)
	e.pinAncestors(path.Dir(hostPath))
	for _, place := range e.shownWithin(hostPath) {
		e.addPin(rootfs.Entry{Kind: rootfs.Pin, Path: place, Writable: true})
	}
}

// pinSymlinks pins the symlinks that lead from an absolute path to its file, and whatever
// else could redirect it. It returns the first name on the way that is missing, if any.
func (e *Editor) pinSymlinks(name string) (missing string) {
	const maxNames = 256 // a planted chain of symlinks can spell 80,000, and each may need a mount
	if !e.WritesToHost() || e.Host.Err != nil {
		return ""
	}
	visits := 0 // two for each name
	_, missing, _ = rootfs.Follow(name, func(hostPath string, steers bool) {
		if visits++; visits > 2*maxNames || len(hostPath) >= unix.PathMax {
			e.Host.Refuse("%.300s leads through more than %d names or %d bytes, so jail cannot protect the way; shorten or remove it", name, maxNames, unix.PathMax)
		} else if steers {
			e.pinAncestors(hostPath)
		}
	})
	return missing
}

// pinReadOnly makes a path in a writable share read-only. The folders above it are
// pinned too, or the program could move one aside and rebuild it.
func (e *Editor) pinReadOnly(place string) {
	if e.writesThrough(place) {
		e.pinAncestors(path.Dir(e.HostPathAt(place)))
		e.addPin(rootfs.Entry{Kind: rootfs.Pin, Path: place})
	}
}

func (e *Editor) addPin(pin rootfs.Entry) {
	if e.writesThrough(pin.Path) && !e.isMasked(pin.Path) && !slices.Contains(e.root.Entries, pin) {
		e.root.Entries = append(e.root.Entries, pin)
	}
}

// pinNestedFiles keeps a read-only file in a writable share, such as a policy
// file, from being replaced along with its folder.
func (e *Editor) pinNestedFiles() {
	for _, share := range e.shares {
		dir := path.Dir(share.Path)
		if share.Kind != rootfs.Share || share.Dir || share.Writable || !e.writesThrough(dir) {
			continue
		}
		if source, found := e.Host.Resolve(e.HostPathAt(dir)); found {
			e.pinAncestors(source.Path)
		}
	}
}

// AddFile generates a file, which any share may cover.
func (e *Editor) AddFile(place, text string) {
	e.root.Entries = slices.Insert(e.root.Entries, 0, rootfs.Entry{Kind: rootfs.File, Path: place, Text: text})
}

func (e *Editor) AddHost(address, name string) {
	for i := range e.root.Entries {
		if entry := &e.root.Entries[i]; entry.Kind == rootfs.File && entry.Path == "/etc/hosts" {
			entry.Text += address + " " + name + "\n"
		}
	}
}

// AddProgram shows a host program that jail itself runs inside, read-only.
func (e *Editor) AddProgram(program, place string) error {
	source, err := rootfs.Resolve(program)
	if err == nil {
		e.root.Entries = append(e.root.Entries, rootfs.Entry{Kind: rootfs.Share, Path: place, Source: source})
	}
	return err
}

func (e *Editor) AddScratch(place string) {
	e.root.Entries = append(e.root.Entries, rootfs.Entry{Kind: rootfs.Scratch, Path: place, Dir: true, Writable: true})
}

// AllowNesting suits the root to an engine that builds a nested sandbox from it. The kernel
// refuses such an engine a fresh proc while a part of ours is masked, and it binds each share anew.
func (e *Editor) AllowNesting() {
	e.root.VisiblePins = true
	e.root.Entries = slices.DeleteFunc(e.root.Entries, func(entry rootfs.Entry) bool {
		return entry.Kind == rootfs.Mask && rootfs.Within(entry.Path, "/proc")
	})
}

// MatchView makes this root, which has run's shares read-only, show what run will: its /out,
// symlinks and masks. It returns the sources that will be copied into memory.
func (e *Editor) MatchView(run *View) (copied []rootfs.Source) {
	for _, entry := range run.shares {
		switch entry.Kind {
		case rootfs.Scratch: // /out, which shares may cover
			e.root.Entries = slices.Insert(e.root.Entries, 0, entry)
		case rootfs.Link: // one that a tool needs, perhaps in a scratch folder
			e.root.Entries = append(e.root.Entries, entry)
		}
	}
	for _, entry := range run.root.Entries {
		entry.Writable = false // as our own copy of a filtered file is
		if entry.Kind == rootfs.Mask && entry.Backing == "" && !rootfs.Within(entry.Path, "/proc") && !slices.Contains(e.root.Entries, entry) {
			e.root.Entries = append(e.root.Entries, entry)
		}
	}
	for i, in := range e.inputs {
		in.Hidden, copied = run.inputs[i].Hidden, append(copied, in.Source)
	}
	// Root's --cow share is copied where it can have no idmapped mount; see cannotCopyUp.
	for i, entry := range e.root.Entries {
		if entry.Kind != rootfs.Share || !e.Plan.Identity.RemapRoot || run.ShareAt(entry.Path).Kind == rootfs.Share {
			continue
		}
		if why := e.cannotCopyUp(entry.Source); why != "" {
			e.copyInstead(&e.root.Entries[i], why)
			e.Plan.Setup.SendStage, copied = true, append(copied, entry.Source)
		}
	}
	return copied
}
