package cgroup

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// search opens a cgroup that is not at its usual mount.
func (l *locator) search(controller, own string) (folder, error) {
	if l.mounts == nil {
		text, err := anywhere.read("/proc/self/mountinfo")
		if err == nil {
			l.mounts, err = cgroupMounts(text)
		}
		if err != nil {
			return folder{}, err
		}
	}
	for _, dir := range mountedAt(l.mounts, controller, own) {
		if f, ok := openCgroup(dir, controller); ok {
			return f, nil
		}
	}
	return folder{}, fmt.Errorf("no mount shows this process's cgroup %s:%s", controller, own)
}

// cgroupMounts gives the parser only the lines of cgroup mounts. It would split
// every line before filtering, and fail on any that is over 64 KiB.
func cgroupMounts(text []byte) ([]*mountinfo.Info, error) {
	var lines bytes.Buffer
	for line := range bytes.Lines(text) {
		if bytes.Contains(line, []byte(" - cgroup")) {
			lines.Write(line)
		}
	}
	return mountinfo.GetMountsFromReader(&lines, nil)
}

// mountedAt lists the folders at which cgroup own shows. The newest mount comes
// first, since it may cover an older one.
func mountedAt(mounts []*mountinfo.Info, controller, own string) (dirs []string) {
	for _, m := range slices.Backward(mounts) {
		matches := m.FSType == "cgroup2"
		if controller != "" {
			matches = m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), controller)
		}
		rest, beneath := strings.CutPrefix(own+"/", strings.TrimSuffix(m.Root, "/")+"/")
		if matches && beneath && !strings.Contains("/"+rest, "/../") {
			dirs = append(dirs, path.Join(m.Mountpoint, rest))
		}
	}
	return dirs
}
