package cgroup

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/containerd/cgroups/v3"
	"golang.org/x/sys/unix"
)

// Find locates, once per process, the place beneath the caller's cgroup where
// groups can be made. On v2 it may move this process to a leaf or into a
// delegated systemd scope, so call it before starting any child. An error is
// one line: the cause, then the fix.
func Find() (*Parent, error) {
	found.once.Do(func() { found.parent, found.err = find(enableControllers, claimWithManager) })
	return found.parent, found.err
}

// IsV1 reports, with one system call, whether this is the usual host with cgroup v1, where Find moves nothing.
func IsV1() bool { return unix.Access(usualMount+"/memory/tasks", unix.F_OK) == nil }

func find(control func(folder) (controllers, error), withManager func(string, unit) (*Parent, error)) (*Parent, error) {
	legacy, unified, err := ownPaths()
	if err != nil {
		return nil, err
	}
	if cgroups.Mode() != cgroups.Unified && legacy["memory"]+legacy["cpu"]+legacy["pids"] != "" {
		return findV1(legacy)
	}
	return chooseV2(unified, control, withManager)
}

// ownPaths gives this process's v1 cgroups by controller, and its v2 cgroup.
func ownPaths() (legacy map[string]string, unified string, err error) {
	legacy, unified, err = cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	if err != nil {
		return nil, "", fmt.Errorf("%w; mount /proc, on a kernel with CONFIG_CGROUPS", err)
	}
	return legacy, unified, nil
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
	return l.search(controller, own)
}

func openCgroup(dir, controller string) (folder, bool) {
	f, err := anywhere.sub(dir)
	if err != nil {
		return f, false
	}
	magic := int64(unix.CGROUP_SUPER_MAGIC)
	if controller == "" {
		magic = unix.CGROUP2_SUPER_MAGIC
	}
	var stat unix.Statfs_t
	if unix.Fstatfs(f.fd, &stat) != nil || stat.Type != magic {
		f.close()
		return f, false
	}
	return f, true
}

func (p *Parent) Version() string {
	if p.v2 {
		return "v2"
	}
	return "v1"
}

// Lacks names those of "memory", "cpu" and "pids" that this host does not let
// the caller control. Create ignores their limits, and Usage gives 0 for them.
func (p *Parent) Lacks() []string {
	return (limiters &^ p.has()).names()
}

func (c controllers) names() (names []string) {
	for i, name := range controllerNames {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

func (p *Parent) has() (all controllers) {
	for _, h := range p.hierarchies {
		all |= h.has
	}
	return all
}

// with gives the folder that holds controller c.
func (p *Parent) with(c controllers) (folder, bool) {
	for _, h := range p.hierarchies {
		if h.has&c != 0 {
			return h.folder, true
		}
	}
	return folder{}, false
}

// NeedsSweep reports whether Sweep would find a group to remove.
func (p *Parent) NeedsSweep() bool {
	return slices.ContainsFunc(p.hierarchies, func(h hierarchy) bool { return len(h.abandoned()) > 0 })
}

// abandoned lists the groups in f that nobody has locked.
func (f folder) abandoned() (names []string) {
	view, err := f.sub(".") // locks taken through f do not show through f
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(view.fd), view.path)
	defer file.Close()
	entries, _ := file.Readdirnames(-1)
	for _, name := range entries {
		if id, ok := strings.CutPrefix(name, groupPrefix); ok && validID(id) {
			lock := liveness(name, unix.F_WRLCK)
			if unix.FcntlFlock(uintptr(view.fd), unix.F_OFD_GETLK, lock) == nil && lock.Type == unix.F_UNLCK {
				names = append(names, name)
			}
		}
	}
	return names
}

// liveness is the lock by which Sweep knows a live group: a read lock on one byte
// of the parent folder, at an offset derived from the name. It is taken before the
// group exists, ends with the process, and shows in every pid namespace. Nobody
// can block it, as a folder cannot be opened for a write lock. Each v1
// hierarchy has its own: two callers may share one parent and not another.
func liveness(name string, kind int16) *unix.Flock_t {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return &unix.Flock_t{Type: kind, Start: int64(hash.Sum64() >> 2), Len: 1}
}

// mkdirLocked makes the group name, which is live from its first moment.
func (f folder) mkdirLocked(name string) error {
	if err := unix.FcntlFlock(uintptr(f.fd), unix.F_OFD_SETLK, liveness(name, unix.F_RDLCK)); err != nil {
		return f.fail("lock", ".", err)
	}
	err := f.mkdir(name)
	if err != nil && !errors.Is(err, unix.EEXIST) { // after EEXIST, the lock may be that of the existing group
		f.unlock(name)
	}
	return err
}

func (f folder) unlock(name string) {
	_ = unix.FcntlFlock(uintptr(f.fd), unix.F_OFD_SETLK, liveness(name, unix.F_UNLCK))
}
