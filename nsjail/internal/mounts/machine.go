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
