package mounts

import (
	"slices"

	"github.com/jail/jail/rootfs"
)

// AddFile generates a file, which any share may cover.
func (e *Editor) AddFile(place, text string) {
	e.root.Entries = slices.Insert(e.root.Entries, 0, rootfs.Entry{Kind: rootfs.File, Path: place, Text: text})
}

// AddHost adds a line to the generated /etc/hosts.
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

// AddScratch adds an empty writable folder.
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
		if entry.Kind == rootfs.Mask && !slices.Contains(e.root.Entries, entry) {
			e.root.Entries = append(e.root.Entries, entry)
		}
	}
	for i, in := range e.inputs {
		in.hidden, copied = run.inputs[i].hidden, append(copied, in.source)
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
