// Package rootfs plans and builds a sandbox's root.
//
// A Plan is ordered data, made outside and carried out inside a new mount
// namespace. One tmpfs, the stage, holds a skeleton of folders and generated
// files, and all the scratch space. The root is a read-only overlay of that
// skeleton, with everything else attached to it.
//
// It is not an API, and may change in any release. Use package nsjail.
package rootfs

import (
	"fmt"
	"slices"
	"strings"
)

// Kind says what an Entry puts at its path.
type Kind int

// The kinds of entry.
const (
	// File is a generated file that holds Text.
	File Kind = iota
	// Link is a symbolic link to Text.
	Link
	// System is the host's own file or folder of the same path, read-only.
	System
	// Device is the host's device of the same path.
	Device
	// Proc is a fresh /proc.
	Proc
	// Terminals is a fresh /dev/pts.
	Terminals
	// Scratch is an empty writable folder on the stage.
	Scratch
	// Share is Source, from the host.
	Share
	// Pin attaches what is already at the path to itself, so that it cannot
	// be renamed or removed, nor changed unless Writable. That may be a symlink.
	Pin
	// Mask covers what is at the path, if anything, with an empty folder or with
	// a file that holds Text. Changes to a Writable one never reach the host.
	Mask
	// Overlay is Source, copy-on-write. Its upper layer is at [Plan.UpperPath].
	Overlay
	// Copy is a Scratch folder that the supervisor fills from Source.
	Copy
)

// An Entry is one thing in the root.
type Entry struct {
	Kind Kind
	// Path is absolute and clean.
	Path     string
	Text     string
	Source   Source
	Dir      bool
	Writable bool
	// OnDisk puts a Scratch or Copy entry's files in the plan's Layers.
	OnDisk bool
}

// A Plan is a root. Later entries cover earlier ones.
type Plan struct {
	Entries []Entry
	// Base, if set, is an image that lies beneath the skeleton. Upper, if set,
	// makes the root writable: it is a folder that holds "upper" and "work".
	Base, Upper Source
	// Layers, if set, is a folder that takes the stage's place for the upper
	// layers of the Overlay entries, and for the entries that are OnDisk.
	Layers Source
	// ScratchBytes bounds all the scratch space together; 0 lifts the bound.
	ScratchBytes int64
	// VisiblePins keeps the Writable pins above their shares, for an engine that
	// binds each share anew and so would leave covered mounts behind.
	VisiblePins bool
}

// Sources lists everything that the plan takes from the host by descriptor.
func (p *Plan) Sources() (sources []*Source) {
	sources = append(sources, &p.Base, &p.Upper, &p.Layers)
	for i := range p.Entries {
		if p.Entries[i].Kind != Copy {
			sources = append(sources, &p.Entries[i].Source)
		}
	}
	return slices.DeleteFunc(sources, func(source *Source) bool { return source.Path == "" })
}

func (e Entry) String() string {
	mode := "read-only"
	if e.Writable {
		mode = "writable"
	}
	what := [...]string{
		File:      "generated file",
		Link:      "link to " + e.Text,
		System:    "the host's, read-only",
		Device:    "device",
		Proc:      "fresh proc",
		Terminals: "fresh devpts",
		Scratch:   "scratch, writable",
		Share:     "share of " + e.Source.Path + ", " + mode,
		Pin:       "held in place, " + mode,
		Mask:      "hidden",
		Overlay:   "copy-on-write share of " + e.Source.Path,
		Copy:      "private copy of " + e.Source.Path,
	}[e.Kind]
	if e.Kind == Mask && (e.Text != "" || e.Writable) {
		what = "a filtered copy, " + mode
	}
	if e.OnDisk {
		what += ", on disk"
	}
	return fmt.Sprintf("%-28s %s", e.Path, what)
}

// Within reports whether the clean path is folder or lies beneath it.
func Within(path, folder string) bool {
	rest, found := strings.CutPrefix(path, folder)
	return found && (rest == "" || rest[0] == '/' || folder == "/")
}

// Holder returns the last entry at or above path, which is the one that shows
// there, or nil if path falls to the skeleton.
func Holder(entries []Entry, path string) *Entry {
	for i := len(entries) - 1; i >= 0; i-- {
		if Within(path, entries[i].Path) {
			return &entries[i]
		}
	}
	return nil
}
