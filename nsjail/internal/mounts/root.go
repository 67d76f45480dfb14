package mounts

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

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
	entries := make([]rootfs.Entry, 0, 64)
	if !e.Request.Image {
		entries = append(entries, rootfs.HostSystem(e.Request.Packaged != "")...)
	}
	entries = slices.Concat(entries, rootfs.HostSysfs(), identityFiles(e.Plan.Setup.ID), rootfs.KernelFiles, memoryInfo(e.Plan.Limits.MemoryBytes))
	inputsOnDisk := e.onDisk && e.Request.Keep && len(e.inputs) > 0
	for _, entry := range scratchFolders {
		entry.OnDisk = entry.Path == plan.WorkDir && inputsOnDisk
		// A share beneath a symlink's place needs a folder there.
		if entry.Kind != rootfs.Link || !slices.ContainsFunc(e.shares, func(share rootfs.Entry) bool { return rootfs.Within(share.Path, entry.Path) }) {
			entries = append(entries, entry)
		}
	}
	e.root = rootfs.Plan{
		Entries: append(entries, e.shares...), ScratchBytes: e.Plan.Limits.DiskBytes, Packaged: e.Request.Packaged,
		OneScratchMount: !e.Request.Image && !e.Plan.NoLandlock && e.Plan.Level == "native",
	}
}

var scratchFolders = []rootfs.Entry{
	{Kind: rootfs.Scratch, Dir: true, Writable: true, Path: plan.WorkDir},
	{Kind: rootfs.Scratch, Dir: true, Writable: true, Path: plan.HomeDir},
	{Kind: rootfs.Scratch, Dir: true, Writable: true, Path: "/run"},
	{Kind: rootfs.Scratch, Dir: true, Writable: true, Path: "/run/lock", Sticky: true},
	{Kind: rootfs.Scratch, Dir: true, Writable: true, Path: "/tmp", Sticky: true},
	{Kind: rootfs.Scratch, Dir: true, Writable: true, Path: "/var/tmp", Sticky: true},
	{Kind: rootfs.Scratch, Dir: true, Writable: true, Path: "/dev/shm", Sticky: true},
	{Kind: rootfs.Link, Path: "/var/run", Text: "/run"},
	{Kind: rootfs.Link, Path: "/var/lock", Text: "/run/lock"},
}

// memoryInfo covers /proc/meminfo, from which Node and others size themselves, if a limit is below the host's memory.
func memoryInfo(limit int64) []rootfs.Entry {
	var host unix.Sysinfo_t
	if limit == 0 || unix.Sysinfo(&host) != nil || uint64(limit) >= host.Totalram*uint64(host.Unit) {
		return nil
	}
	var text []byte
	for _, name := range []string{"MemTotal:", "MemFree:", "MemAvailable:"} {
		text = fmt.Appendf(text, "%-16s%8d kB\n", name, limit>>10)
	}
	for name := range strings.FieldsSeq("Buffers: Cached: SwapCached: Active: Inactive: SwapTotal: SwapFree: Dirty: Shmem: Slab: SReclaimable:") {
		text = fmt.Appendf(text, "%-16s%8d kB\n", name, 0)
	}
	text = fmt.Appendf(text, "%-16s%8d kB\n", "Hugepagesize:", os.Getpagesize()/8*os.Getpagesize()>>10) // what one page table maps
	return []rootfs.Entry{{Kind: rootfs.Mask, Path: "/proc/meminfo", Text: string(text)}}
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
		file("machine-id", fmt.Sprintf("%016x%016x\n", rand.Uint64(), rand.Uint64())),
		file("hosts", "127.0.0.1 localhost\n127.0.1.1 "+plan.UserName+"\n::1 localhost ip6-localhost\n"),
		file("resolv.conf", "nameserver 127.0.0.1\n"),
		file("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
	}
}

// LandlockRules allow what the mounts allow and no more, so that either layer holds without the other.
func (v *View) LandlockRules() []landlock.Rule {
	rules := []landlock.Rule{{Path: "/", Access: landlock.List}}
	readable := append([]string{"/sys"}, rootfs.Merged...)
	for _, dir := range readable {
		rules = append(rules, landlock.Rule{Path: dir, Access: landlock.Read})
	}
	if v.root.Upper.Path != "" || v.root.WritableRoot {
		rules[0].Access = landlock.Write
	} else if v.root.Base.Path != "" || v.showsRootChanges {
		rules[0].Access = landlock.Read
	}
	for _, entry := range v.root.Entries {
		covered := !entry.Writable && slices.ContainsFunc(readable, func(dir string) bool { return rootfs.Within(entry.Path, dir) })
		if !covered && entry.Kind != rootfs.Link && entry.Kind != rootfs.Pin && entry.Kind != rootfs.Mask {
			rules = append(rules, landlock.Rule{Path: entry.Path, Access: AccessTo(entry)})
		}
	}
	return rules
}

// AccessTo is what Landlock lets a program do with an entry.
func AccessTo(entry rootfs.Entry) landlock.Access {
	switch {
	case entry.Kind == rootfs.Device, entry.Kind == rootfs.Nodes, entry.Kind == rootfs.Terminals:
		return landlock.Device
	case entry.Kind == rootfs.Proc:
		return landlock.Edit // the kernel's settings there are the host's root's, who is never the program
	case entry.Writable, entry.Kind == rootfs.Queues:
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
