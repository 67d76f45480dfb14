package mounts

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
)

// UseImage puts an image beneath the root, and moves each share to where the image's symlinks
// lead. Otherwise the folders made for a share at /lib/x would hide a /lib that is a symlink.
func (e *Editor) UseImage(base *image.Image) (err error) {
	if e.root.Base, err = rootfs.Resolve(base.Root); err != nil {
		return err
	}
	e.keepImageFiles(base)
	entries := e.root.Entries
	first := len(entries) - len(e.shares)
	for i := range e.shares {
		share, earlier := &e.shares[i], entries[:first+i]
		dir, err := base.Follow(path.Dir(share.Path), func(name string) bool {
			return slices.ContainsFunc(earlier, func(entry rootfs.Entry) bool { return hostfs.Overlaps(name, entry.Path) })
		})
		if err != nil {
			return err
		}
		place := path.Join(dir, path.Base(share.Path))
		if place != share.Path && (rootfs.Within(place, "/proc") || e.HasOwn(place)) {
			return fmt.Errorf("the image's links lead from %s to %s, which is taken; give the share another place with SRC:DST", share.Path, place)
		}
		share.Path, entries[first+i].Path = place, place
	}
	slices.SortStableFunc(e.shares, outermostFirst)
	slices.SortStableFunc(entries[first:], outermostFirst)
	e.Protect(e.root.Base.Path)
	return nil
}

// systemScratch are the scratch folders, and the symlinks to them, in which an image may have something of its own.
var systemScratch = []string{"/run", "/run/lock", "/var/tmp", "/var/run", "/var/lock"}

func isSystemScratch(entry rootfs.Entry) bool {
	return slices.Contains(systemScratch, entry.Path) && slices.Contains(scratchFolders, entry)
}

// keepImageFiles has the systemScratch hide nothing. Each gets the folders that the image has there, and gives way to any other content.
func (e *Editor) keepImageFiles(base *image.Image) {
	const maxFolders = 32 // each takes a mount
	var entries []rootfs.Entry
	for _, entry := range e.root.Entries {
		if !isSystemScratch(entry) {
			entries = append(entries, entry)
			continue
		}
		top, err := base.Follow(path.Dir(entry.Path), nil)
		if err != nil || top != path.Dir(entry.Path) {
			continue
		}
		own := []rootfs.Entry{entry}
		_ = filepath.WalkDir(base.Root+entry.Path, func(name string, found fs.DirEntry, err error) error {
			place := strings.TrimPrefix(name, base.Root)
			switch {
			case err != nil:
			case entry.Kind == rootfs.Link, len(own) == maxFolders, !found.IsDir() && !isEmptyFile(found):
				own = nil
				return fs.SkipAll
			case found.IsDir() && !slices.Contains(systemScratch, place):
				own = append(own, rootfs.Entry{Kind: rootfs.Scratch, Path: place, Dir: true, Writable: true})
			}
			return nil
		})
		entries = append(entries, own...)
	}
	e.root.Entries = entries
}

func isEmptyFile(entry fs.DirEntry) bool {
	info, err := entry.Info()
	return err == nil && info.Mode().IsRegular() && info.Size() == 0
}

// AddImageAccounts adds the image's users and groups to the generated ones,
// but for those whose name or number is taken.
func (e *Editor) AddImageAccounts(base *image.Image) {
	const maxAccountsBytes = 1 << 20 // each run reads these files
	for i := range e.root.Entries {
		entry := &e.root.Entries[i]
		if entry.Kind != rootfs.File || entry.Path != "/etc/passwd" && entry.Path != "/etc/group" {
			continue
		}
		name, err := base.Follow(entry.Path, nil)
		if info, statErr := os.Lstat(base.Root + name); err != nil || statErr != nil || info.Size() > maxAccountsBytes {
			continue
		}
		text, _ := os.ReadFile(base.Root + name)
		var merged strings.Builder
		merged.WriteString(entry.Text)
		for line := range strings.SplitSeq(string(text), "\n") {
			fields := strings.Split(line, ":")
			if len(fields) > 2 && fields[2] != strconv.Itoa(e.Plan.Setup.ID) && !strings.Contains("\n"+entry.Text, "\n"+fields[0]+":") {
				merged.WriteString(line + "\n")
			}
		}
		entry.Text = merged.String()
	}
}

// MakeRootWritable has the host folder changes take what the program writes to the image.
func (e *Editor) MakeRootWritable(base *image.Image, changes string) (err error) {
	if e.root.Upper, err = rootfs.Resolve(changes); err != nil {
		return err
	}
	// Installing a package edits the image's own files, which the generated ones and the systemScratch would cover.
	e.root.Entries = slices.DeleteFunc(e.root.Entries, func(entry rootfs.Entry) bool {
		if entry.Kind == rootfs.Scratch || entry.Kind == rootfs.Link {
			return slices.ContainsFunc(systemScratch, func(dir string) bool { return rootfs.Within(entry.Path, dir) })
		}
		return entry.Kind == rootfs.File && slices.Contains([]string{"/etc/passwd", "/etc/group", "/etc/nsswitch.conf"}, entry.Path)
	})
	const aptSettings = "/etc/apt/apt.conf.d"
	if dir, _ := base.Follow(aptSettings, nil); dir == aptSettings && e.BaseHas(dir) {
		// apt would download as a user of its own, and the sandbox maps only one user.
		e.AddFile(dir+"/00jail-build", "APT::Sandbox::User \"root\";\n")
	}
	return nil
}
