package mounts

import (
	"slices"
	"strconv"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/rootfs"
)

func NewEditor(b *plan.Builder, request Request) *Editor {
	e := &Editor{Plan: b, Request: request}
	e.filtered, e.records, e.learned = map[string]string{}, map[string]*treerecord.Record{}, map[string][]treerecord.Fact{}
	return e
}

// AssembleRoot lists everything that the program will see. It follows the steps that add shares.
func (e *Editor) AssembleRoot() {
	var entries []rootfs.Entry
	if !e.Request.Image {
		entries = rootfs.HostSystem()
	}
	entries = slices.Concat(entries, identityFiles(e.Plan.Setup.ID), rootfs.KernelFiles)
	inputsOnDisk := e.onDisk && e.Request.Keep && len(e.inputs) > 0
	for _, dir := range []string{plan.WorkDir, "/tmp", "/dev/shm", plan.HomeDir} {
		entries = append(entries, rootfs.Entry{Kind: rootfs.Scratch, Path: dir, Dir: true, Writable: true, OnDisk: dir == plan.WorkDir && inputsOnDisk})
	}
	e.root = rootfs.Plan{Entries: append(entries, e.shares...), ScratchBytes: e.Plan.Limits.DiskBytes}
}

// identityFiles are the parts of /etc that would otherwise describe the host.
func identityFiles(id int) []rootfs.Entry {
	file := func(name, text string) rootfs.Entry {
		return rootfs.Entry{Kind: rootfs.File, Path: "/etc/" + name, Text: text}
	}
	number := strconv.Itoa(id)
	return []rootfs.Entry{
		file("passwd", "root:x:0:0:root:/root:/bin/sh\n"+
			plan.UserName+":x:"+number+":"+number+"::"+plan.HomeDir+":/bin/sh\n"+
			"nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"),
		file("group", "root:x:0:\n"+plan.UserName+":x:"+number+":\nnogroup:x:65534:\n"),
		file("hostname", plan.UserName+"\n"),
		file("hosts", "127.0.0.1 localhost\n127.0.1.1 "+plan.UserName+"\n::1 localhost ip6-localhost\n"),
		file("resolv.conf", "nameserver 127.0.0.1\n"),
		file("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
	}
}

// LandlockRules allow what the mounts allow and no more, so that either layer holds without the other.
func (v *View) LandlockRules() []landlock.Rule {
	rules := []landlock.Rule{{Path: "/", Access: landlock.List}, {Path: "/etc", Access: landlock.Read}}
	if v.root.Upper.Path != "" {
		rules[0].Access = landlock.Write
	} else if v.root.Base.Path != "" {
		rules[0].Access = landlock.Read
	}
	for _, entry := range v.root.Entries {
		covered := !entry.Writable && rootfs.Within(entry.Path, "/etc")
		if !covered && entry.Kind != rootfs.Link && entry.Kind != rootfs.Pin && entry.Kind != rootfs.Mask {
			rules = append(rules, landlock.Rule{Path: entry.Path, Access: AccessTo(entry)})
		}
	}
	return rules
}

// AccessTo is what Landlock lets a program do with an entry.
func AccessTo(entry rootfs.Entry) landlock.Access {
	switch {
	case entry.Kind == rootfs.Device, entry.Kind == rootfs.Terminals:
		return landlock.Device
	case entry.Writable:
		return landlock.Write
	}
	return landlock.Read
}

// Shows reports whether a place lies in something that comes from the host.
func (v *View) Shows(place string) bool {
	mount := rootfs.MountAt(v.root.Entries, place)
	return mount != nil && mount.Kind != rootfs.Scratch && mount.Kind != rootfs.Mask
}

// WritesToHost reports whether the program's files land on the host as they are.
func (v *View) WritesToHost() bool { return slices.ContainsFunc(v.shares, isWritableShare) }

func isWritableShare(entry rootfs.Entry) bool { return entry.Kind == rootfs.Share && entry.Writable }

// Freeze ends the editing of both the mounts and the plan.
func (e *Editor) Freeze() (*plan.Plan, *View) {
	frozen, view := e.Plan.Freeze(e.root), e.View
	*e = Editor{}
	return frozen, &view
}
