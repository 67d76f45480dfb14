package mounts

import (
	"path"

	"github.com/jail/jail/rootfs"
)

// AddDevice shows a host's device. With a folder ownDir, it is a symlink to a node there, which the run must make.
func (e *Editor) AddDevice(device, ownDir string) {
	if ownDir == "" {
		e.root.Entries = append(e.root.Entries, rootfs.Entry{Kind: rootfs.Device, Path: device})
		return
	}
	e.root.Entries = append(e.root.Entries,
		rootfs.Entry{Kind: rootfs.Nodes, Path: ownDir, Dir: true},
		rootfs.Entry{Kind: rootfs.Link, Path: device, Text: path.Join(ownDir, path.Base(device))})
}

// HidePreloads keeps an image or a share from adding libraries to jail's own programs; see ld.so(8).
func (e *Editor) HidePreloads() { e.hide("/etc/ld.so.preload") }
