package cgroup

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const usualMount = "/sys/fs/cgroup"

// A locator turns the paths in /proc/self/cgroup into open folders.
type locator struct {
	usual     bool // those paths may be taken as relative to the usual mounts
	mountinfo []byte
}

func newLocator() *locator {
	// In any other cgroup namespace, only mountinfo tells whether a mount shows
	// this namespace's root or some ancestor.
	const initialNamespace = "cgroup:[4026531835]"
	var link [32]byte
	n, err := unix.Readlink("/proc/self/ns/cgroup", link[:])
	return &locator{usual: err != nil || string(link[:n]) == initialNamespace}
}

// open opens cgroup own of a v1 controller or, if that is empty, of v2.
func (l *locator) open(controller, own string) (folder, error) {
	if l.usual {
		if f, ok := openCgroup(path.Join(usualMount, controller, own), controller); ok {
			return f, nil
		}
	}
	if l.mountinfo == nil {
		var err error
		if l.mountinfo, err = anywhere.read("/proc/self/mountinfo"); err != nil {
			return folder{}, err
		}
	}
	for _, dir := range mountedAt(string(l.mountinfo), controller, own) {
		if f, ok := openCgroup(dir, controller); ok {
			return f, nil
		}
	}
	return folder{}, fmt.Errorf("no mount shows this process's cgroup %s:%s", controller, own)
}

func openCgroup(dir, controller string) (folder, bool) {
	f, err := anywhere.sub(dir)
	if err != nil {
		return f, false
	}
	var stat unix.Statfs_t
	if unix.Fstatfs(f.fd, &stat) == nil &&
		(controller == "" && stat.Type == unix.CGROUP2_SUPER_MAGIC || controller != "" && stat.Type == unix.CGROUP_SUPER_MAGIC) {
		return f, true
	}
	f.close()
	return f, false
}

// mountedAt lists the folders at which mountinfo shows cgroup own, newest
// mount first.
func mountedAt(mountinfo, controller, own string) []string {
	var dirs []string
	for line := range strings.Lines(mountinfo) {
		before, after, ok := strings.Cut(line, " - cgroup")
		if !ok {
			continue
		}
		mount, super := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(super) == 0 || strings.HasPrefix(after, "2 ") != (controller == "") {
			continue
		}
		if controller != "" && !slices.Contains(strings.Split(super[len(super)-1], ","), controller) {
			continue
		}
		root := strings.TrimSuffix(unescape(mount[3]), "/")
		if rest, ok := strings.CutPrefix(own+"/", root+"/"); ok && !strings.Contains("/"+rest, "/../") {
			dirs = append(dirs, path.Join(unescape(mount[4]), rest))
		}
	}
	slices.Reverse(dirs)
	return dirs
}

func unescape(field string) string {
	if !strings.Contains(field, `\`) {
		return field
	}
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(field)
}
