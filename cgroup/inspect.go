package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

func (f folder) read(name string) ([]byte, error) {
	fd, err := f.open(name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path.Join(f.path, name))
	defer file.Close()
	return io.ReadAll(file)
}

// number is [parseNumber] for a file.
func (f folder) number(name, key string) (int64, error) {
	text, err := f.read(name)
	if err != nil {
		return 0, err
	}
	n, err := parseNumber(string(text), key)
	return n, f.fail("read", name, err)
}

// members lists the processes in the cgroup name. One that is outside this pid
// namespace is 0 on v2, and absent on v1.
func (f folder) members(name string) (list []int, err error) {
	text, err := f.read(name + "/cgroup.procs")
	for word := range bytes.FieldsSeq(text) {
		if pid, err := strconv.Atoi(string(word)); err == nil {
			list = append(list, pid)
		}
	}
	return list, err
}

// tree lists the cgroup name and all those beneath it, children first.
func (f folder) tree(name string) (names []string) {
	var stat unix.Stat_t
	if unix.Fstatat(f.fd, name, &stat, 0) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil
	}
	if stat.Nlink > 2 { // it has subfolders
		if sub, err := f.sub(name); err == nil {
			file := os.NewFile(uintptr(sub.fd), sub.path)
			entries, _ := file.Readdirnames(-1)
			_ = file.Close()
			for _, entry := range entries {
				names = append(names, f.tree(name+"/"+entry)...)
			}
		}
	}
	return append(names, name)
}

// Folder is the path at which the group is counted by a controller, "memory" or "cpuacct". It is empty if there is none.
func (g *Group) Folder(controller string) string {
	g.mu.RLock()
	defer g.mu.RUnlock()
	f, ok := g.parent.with(map[string]controllers{"memory": memory, "cpuacct": cpuacct}[controller])
	if !ok {
		return ""
	}
	return path.Join(f.path, g.name)
}

// Throttled counts the periods in which a cgroup has met its CPU quota. The
// name is as /proc/PID/cgroup gives it for the cpu controller.
func Throttled(name string) (int64, error) {
	locator := newLocator()
	f, err := locator.open("cpu", name)
	if err != nil {
		f, err = locator.open("", name)
	}
	if err != nil {
		return 0, err
	}
	defer f.close()
	return f.number("cpu.stat", "nr_throttled")
}

// Probe predicts what [Find] would give, and changes nothing. The Parent is good
// only for its Version and Lacks, which a scope from systemd may not bear out.
func Probe() (*Parent, error) {
	parent, err := find(offeredControllers, probeManager)
	if err != nil {
		return nil, err
	}
	defer parent.close()
	return &Parent{v2: parent.v2, hierarchies: []hierarchy{{has: parent.has()}}}, nil
}

const fixReadOnly = "give the container a writable cgroup of its own (Podman: --systemd=always; Docker 28 or later: --security-opt writable-cgroups=true)"

// betterCause keeps an earlier EACCES or EROFS, since those have the most useful fix.
func betterCause(earlier, later error) error {
	if errors.Is(earlier, unix.EACCES) || errors.Is(earlier, unix.EROFS) {
		return earlier
	}
	return later
}

// explainV1 adds the fix to the reason why no v1 hierarchy could be used.
func explainV1(cause error) error {
	switch {
	case errors.Is(cause, unix.EROFS):
		return errors.New("cgroups are mounted read-only; " + fixReadOnly)
	case errors.Is(cause, unix.EACCES):
		return errors.New("this host has cgroup v1, where only root can make cgroups; run as root, or boot with systemd.unified_cgroup_hierarchy=1")
	}
	return fmt.Errorf("%w; mount the memory, cpu, cpuacct and pids controllers under %s, or boot with cgroup_no_v1=all", cause, usualMount)
}
