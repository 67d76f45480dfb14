package rootfs

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// HostSystem lists the host's system folders, and the parts of /etc and /var
// that are mounted beside a plan's Packaged folder or, if there is none, in its place.
func HostSystem(packaged bool) []Entry {
	if packaged {
		return hostEntries(slices.Concat(systemFolders, liveFiles))
	}
	names := slices.Clone(systemFolders)
	for _, pattern := range listedFiles {
		matches, _ := filepath.Glob(pattern)
		names = append(names, matches...)
	}
	return hostEntries(names)
}

// HostSysfs lists the parts of the host's /sys that every sandbox shows.
func HostSysfs() []Entry { return hostEntries(hostSysfs) }

func hostEntries(names []string) (entries []Entry) {
	for _, name := range names {
		entries = appendHost(entries, name)
	}
	return entries
}

// appendHost adds a host path if it exists. A symlink into the system folders
// stays a symlink, which is cheaper than a mount and keeps its text.
func appendHost(entries []Entry, name string) []Entry {
	info, err := os.Lstat(name)
	if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		target, _ := os.Readlink(name)
		absolute := target
		if !path.IsAbs(target) {
			absolute = path.Join(path.Dir(name), target)
		}
		if MountAt(entries, absolute) != nil {
			return append(entries, Entry{Kind: Link, Path: name, Text: target})
		}
		info, err = os.Stat(name)
	}
	if err != nil {
		return entries
	}
	return append(entries, Entry{Kind: System, Path: name, Dir: info.IsDir()})
}

// Within reports whether the clean path is folder or lies beneath it.
func Within(path, folder string) bool {
	rest, found := strings.CutPrefix(path, folder)
	return found && (rest == "" || rest[0] == '/' || folder == "/")
}

// MountAt returns the last entry at or above path, which is the one that shows
// there, or nil if path is in the skeleton.
func MountAt(entries []Entry, path string) *Entry {
	for i := len(entries) - 1; i >= 0; i-- {
		if Within(path, entries[i].Path) {
			return &entries[i]
		}
	}
	return nil
}

// Sources lists everything that the plan takes from the host by descriptor.
func (p *Plan) Sources() (sources []*Source) {
	sources = append(sources, &p.Base, &p.Upper, &p.Layers, &p.OwnedPackaged)
	for i := range p.Entries {
		if p.Entries[i].Kind != Copy {
			sources = append(sources, &p.Entries[i].Source)
		}
	}
	for i := range p.Stack {
		sources = append(sources, &p.Stack[i].Source)
	}
	return slices.DeleteFunc(sources, func(source *Source) bool { return source.Path == "" })
}

func (p Plan) hasOverlay() bool {
	return slices.ContainsFunc(p.Entries, func(entry Entry) bool { return entry.Kind == Overlay })
}
