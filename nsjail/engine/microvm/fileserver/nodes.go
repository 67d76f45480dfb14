package fileserver

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// maxNodes bounds the nodes, and the names, that are remembered for the guest.
	maxNodes = 1 << 17
	// maxNames bounds the names that are remembered for one node.
	maxNames = 16
	// maxOpen bounds the descriptors that are held for the guest.
	maxOpen = 1 << 15
)

// files is the file system that the guest sees. What it does not implement,
// such as ioctl, locks and extended attributes, is ENOSYS. The guest then
// stops asking, and keeps locks itself.
type files struct {
	fuse.RawFileSystem
	root    int // an O_PATH descriptor
	nodes   map[uint64]*node
	named   map[name]*node
	handles map[uint64]*handle
	lastID  uint64 // of nodes and handles; none is used twice
	// devices numbers the host's file systems, which the guest sees as one.
	devices map[uint64]uint64
	// pinned holds the O_PATH descriptors of removed nodes that the guest may still use.
	pinned            map[*node]int
	maxNodes, maxOpen int
	// notice, if set, is sent ahead of the next reply.
	notice []byte
}

// A node is a file that the guest knows by a number. It is remembered by name
// and not by inode, since a copy-up in overlayfs changes a file's inode and
// splits its hard links, and since one inode may be shown both writable and read-only.
type node struct {
	id      uint64
	lookups uint64
	names   []name
	identity
	region *region
	// cover marks an empty folder that stands for one of the host's.
	cover   bool
	handles []*handle
	// cached is the content that the guest may have in its cache.
	cached version
}

type name struct {
	folder uint64
	base   string
}

// An identity tells a file from the one that has taken its name.
type identity struct {
	kind          uint32
	device, inode uint64
	changed       unix.Timespec
}

func identify(stat *unix.Stat_t) identity {
	switch kind := stat.Mode & unix.S_IFMT; kind {
	case unix.S_IFDIR:
		// overlayfs renumbers folders, and a new node would detach the guest's mounts and working folders.
		return identity{kind: kind}
	case unix.S_IFLNK:
		// The guest never reads a symlink again, and a new one may get the old one's inode.
		return identity{kind, stat.Dev, stat.Ino, stat.Ctim}
	default:
		return identity{kind: kind, device: stat.Dev, inode: stat.Ino}
	}
}

// A region is a part of the tree that is cached alike, except for the regions within it.
type region struct {
	changing bool
	within   map[string]*region
}

var unchanging = new(region)

func newRegions(changing []string) *region {
	top := new(region)
	for _, place := range changing {
		r := top
		for base := range strings.FieldsFuncSeq(place, func(c rune) bool { return c == '/' }) {
			if r.within == nil {
				r.within = map[string]*region{}
			}
			if r.within[base] == nil {
				r.within[base] = new(region)
			}
			r = r.within[base]
		}
		r.changing = true
	}
	return top
}

func (r *region) child(base string) *region {
	switch {
	case r.changing:
		return r
	case r.within[base] != nil:
		return r.within[base]
	}
	return unchanging
}

func newFiles(root string, changing []string) (*files, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return nil, err
	}
	fd, err := unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Access(procPath(fd), unix.F_OK); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("the sandbox needs a /proc: %w", err)
	}
	top := &node{id: fuse.FUSE_ROOT_ID, identity: identity{kind: unix.S_IFDIR}, region: newRegions(changing)}
	return &files{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		root:          fd,
		nodes:         map[uint64]*node{top.id: top},
		named:         map[name]*node{},
		handles:       map[uint64]*handle{},
		lastID:        top.id,
		devices:       map[uint64]uint64{},
		pinned:        map[*node]int{},
		maxNodes:      maxNodes,
		// The rest of the engine needs descriptors too.
		maxOpen: int(min(maxOpen, limit.Cur-limit.Cur/4)),
	}, nil
}

func (f *files) close() {
	for _, h := range f.handles {
		unix.Close(h.fd)
	}
	for _, fd := range f.pinned {
		unix.Close(fd)
	}
	unix.Close(f.root)
}

// makeRoom makes sure that one more node and name can be remembered. A guest
// with much memory forgets nothing, so files that it does not have open are
// dropped. It then gets ESTALE, on which Linux looks the path up again.
func (f *files) makeRoom() error {
	used := func() int { return max(len(f.nodes), len(f.named)) }
	if used() < f.maxNodes {
		return nil
	}
	for _, n := range f.nodes {
		if used() <= f.maxNodes*3/4 {
			break
		}
		if (n.kind == unix.S_IFREG || n.kind == unix.S_IFLNK) && len(n.handles) == 0 {
			f.drop(n)
		}
	}
	if used() >= f.maxNodes {
		return unix.ENFILE
	}
	return nil
}

func (f *files) newNode(id identity, r *region) *node {
	f.lastID++
	n := &node{id: f.lastID, identity: id, region: r}
	f.nodes[n.id] = n
	return n
}

// nodeAt returns the node for the file that now has a name in folder.
func (f *files) nodeAt(folder *node, base string, id identity) *node {
	at := name{folder.id, base}
	n := f.named[at]
	if n == nil || n.identity != id {
		n = f.newNode(id, folder.region.child(base))
		f.addName(n, at)
	}
	return n
}

func (f *files) addName(n *node, at name) {
	f.removeName(at)
	if len(n.names) == maxNames {
		f.removeName(n.names[0])
	}
	f.named[at], n.names = n, append(n.names, at)
}

// removeName returns the node that had the name, if any.
func (f *files) removeName(at name) *node {
	n := f.named[at]
	if n != nil {
		delete(f.named, at)
		n.names = slices.DeleteFunc(n.names, func(other name) bool { return other == at })
	}
	return n
}

func (f *files) drop(n *node) {
	for _, at := range n.names {
		delete(f.named, at)
	}
	if fd, ok := f.pinned[n]; ok {
		unix.Close(fd)
		delete(f.pinned, n)
	}
	n.names = nil
	delete(f.nodes, n.id)
}

func (f *files) Forget(id, lookups uint64) {
	n := f.nodes[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	n.lookups -= min(lookups, n.lookups)
	if n.lookups == 0 {
		f.drop(n)
	}
}
