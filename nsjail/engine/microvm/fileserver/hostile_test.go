package fileserver

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func TestHiddenNames(t *testing.T) {
	tr := newTree(t)
	c := newClient(t, tr)
	work := c.node("work")
	if c.attackName(work, "new") < 3 {
		t.Error("the attacks do not work even where they may")
	}
	for folder, bases := range map[uint64][]string{
		root:           {".jail", ".jail\x00x", ".jail/", ".jail/secret", "./.jail", "..", ".", "", "../outside", tr.top + "/outside/secret", "proc/secret", "dev/pts"},
		work:           {"..", "../.jail/secret", "to-folder/secret", "to-folder/", "d/../../.jail", strings.Repeat("x", 256)},
		c.node("dev"):  {"pts", "..", "new", "shm/../pts"},
		c.node("proc"): {"secret", "shm", "new"},
		c.node("sys"):  {"new"},
	} {
		for _, base := range bases {
			if c.child(folder, base) != 0 || c.attackName(folder, base) > 0 {
				t.Errorf("%q in node %d can be reached", base, folder)
			}
		}
	}
	for path, want := range map[string]string{"dev": ". .. shm", "proc": ". ..", "sys": ". .."} {
		if got := strings.Join(c.entries(c.node(path)), " "); got != want || c.attackName(root, path) > 0 {
			t.Errorf("%s lists %s, or can be changed", path, got)
		}
		c.attack(c.node(path))
	}
	if got := slices.Sorted(slices.Values(c.entries(root))); strings.Join(got, " ") != ". .. dev proc sys usr work" {
		t.Errorf("the root lists %v", got)
	}
	c.want(0, opMkdir, c.node("dev/shm"), &fuse.MkdirIn{Mode: 0o755}, "new")
}

func TestSymlinksAreNeverFollowed(t *testing.T) {
	c := newClient(t, newTree(t))
	for _, base := range []string{"to-folder", "to-file"} {
		c.attack(c.node("work/" + base))
		c.want(unix.ESTALE, opCreate, c.node("work"), &fuse.CreateIn{Flags: unix.O_RDWR | unix.O_TRUNC}, base)
	}
}

func TestSymlinkSwappedIn(t *testing.T) {
	for _, swap := range [][2]string{{"d", "to-folder"}, {"d/secret", "to-file"}} {
		t.Run(swap[0], func(t *testing.T) {
			tr := newTree(t)
			c := newClient(t, tr)
			folder, file := c.node("work/d"), c.node("work/d/secret")
			must(t, unix.Renameat2(unix.AT_FDCWD, tr.root+"/work/"+swap[0], unix.AT_FDCWD, tr.root+"/work/"+swap[1], unix.RENAME_EXCHANGE))
			c.want(unix.ESTALE, opOpen, file, &fuse.OpenIn{})
			c.attack(file)
			c.attack(folder)
		})
	}
}

func TestSpecialFilesAreNeverOpened(t *testing.T) {
	c := newClient(t, newTree(t))
	work, fifo := c.node("work"), c.node("work/fifo")
	c.want(unix.EACCES, opOpen, fifo, &fuse.OpenIn{Flags: unix.O_RDWR})
	c.want(unix.EACCES, opOpendir, fifo, &fuse.OpenIn{})
	c.want(unix.ESTALE, opCreate, work, &fuse.CreateIn{Flags: unix.O_RDWR}, "fifo")
	// Linux lets anyone make device 0, which overlayfs takes for a deletion.
	c.want(unix.EPERM, opMknod, work, &fuse.MknodIn{Mode: unix.S_IFCHR}, "whiteout")
	c.want(unix.EINVAL, opRename2, work, &fuse.RenameIn{Newdir: work, Flags: unix.RENAME_WHITEOUT}, "fifo", "moved")
	file := c.node("work/d/secret")
	handle := decode[fuse.OpenOut](c.want(0, opOpen, file, &fuse.OpenIn{})).Fh
	c.want(unix.ENOSYS, opIoctl, file, &fuse.IoctlIn{Fh: handle, Cmd: unix.FS_IOC_GETFLAGS, OutSize: 8})
	c.want(unix.ENOSYS, opSetxattr, file, &fuse.SetXAttrIn{}, "user.x")
}

func TestProcIsRefusedAnywhere(t *testing.T) {
	if fd, err := openPath(unix.AT_FDCWD, "/proc", new(unix.Stat_t)); status(err) != fuse.EACCES {
		t.Errorf("got descriptor %d and %v", fd, err)
	}
}

func TestUnknownNodesAndHandles(t *testing.T) {
	c := newClient(t, newTree(t))
	folder, file := c.node("work/d"), c.node("work/d/secret")
	handle := decode[fuse.OpenOut](c.want(0, opOpen, file, &fuse.OpenIn{})).Fh
	for range 2 {
		c.want(0, opRelease, file, &fuse.ReleaseIn{Fh: handle})
	}
	for _, unknown := range []uint64{0, 1, 2, handle, 1 << 40} {
		c.want(unix.EBADF, opRead, file, &fuse.ReadIn{Fh: unknown, Size: 1})
		c.want(unix.EBADF, opWrite, file, &fuse.WriteIn{Fh: unknown}, "x")
		c.want(unix.EBADF, opReaddir, folder, &fuse.ReadIn{Fh: unknown, Size: 4096})
	}
	for _, node := range []uint64{root, folder, 0, 1 << 40} {
		c.call(opForget, node, &fuse.ForgetIn{Nlookup: 1 << 63})
	}
	for _, unknown := range []uint64{0, folder, file, 1 << 40} {
		c.want(unix.ESTALE, opGetattr, unknown, &fuse.GetAttrIn{})
		c.attack(unknown)
	}
	c.node("work/d/secret")
}

// What is remembered can differ from the host's tree, which has no cycles.
func TestACycleOfNodesEnds(t *testing.T) {
	c := newClient(t, newTree(t))
	outer := c.node("work/d")
	inner := decode[fuse.EntryOut](c.want(0, opMkdir, outer, &fuse.MkdirIn{Mode: 0o755}, "inner")).NodeId
	c.removeName(c.nodes[outer].names[0])
	c.addName(c.nodes[outer], name{inner, "outer"})
	c.want(unix.ENAMETOOLONG, opGetattr, inner, &fuse.GetAttrIn{})
}

func TestAPanicIsAnError(t *testing.T) {
	c := newClient(t, newTree(t))
	c.devices = nil
	if err := c.answer(c.server, encode(opGetattr, root, &fuse.GetAttrIn{}), c.buffer, io.Discard); !errors.Is(err, errPanic) {
		t.Errorf("got %v", err)
	}
}

func TestLimits(t *testing.T) {
	const limit = 16
	c := newClient(t, newTree(t))
	c.maxNodes, c.maxOpen = limit, limit
	work, file := c.node("work"), c.node("work/d/secret")
	var handle uint64
	for range limit {
		handle = decode[fuse.OpenOut](c.want(0, opOpen, file, &fuse.OpenIn{})).Fh
	}
	c.want(unix.ENFILE, opOpen, file, &fuse.OpenIn{})
	c.want(unix.ENFILE, opOpendir, work, &fuse.OpenIn{})
	c.want(unix.ENFILE, opCreate, work, &fuse.CreateIn{}, "new")
	c.want(0, opRelease, file, &fuse.ReleaseIn{Fh: handle})
	c.want(0, opOpen, file, &fuse.OpenIn{})

	// Files that are not open make way, and folders do not.
	for i := range 4 * limit {
		c.want(0, opMknod, work, &fuse.MknodIn{Mode: unix.S_IFREG}, fmt.Sprint("file", i))
	}
	c.want(0, opGetattr, file, &fuse.GetAttrIn{})
	for i := range limit {
		c.call(opMkdir, work, &fuse.MkdirIn{}, fmt.Sprint("folder", i))
	}
	c.want(unix.ENFILE, opMkdir, work, &fuse.MkdirIn{}, "last")
	if len(c.nodes) != limit || len(c.named) > limit {
		t.Errorf("%d nodes and %d names are remembered", len(c.nodes), len(c.named))
	}
}

func TestBadFraming(t *testing.T) {
	c := newClient(t, newTree(t))
	length := func(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }
	for want, requests := range map[string][]byte{
		"a message of 0 bytes":          length(0),
		"a message of 39 bytes":         length(39),
		"a message of 4294967295 bytes": length(1<<32 - 1),
		"a request for more than":       encode(opRead, root, &fuse.ReadIn{Size: 1 << 31}),
		"<nil>":                         encode(opLookup, root, nil, "work")[:42],
	} {
		if replies, err := c.exchange(requests); len(replies) > 0 || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %q and %v, want %s", replies, err, want)
		}
	}
}

func TestEveryOpcodeCutShort(t *testing.T) {
	c := newClient(t, newTree(t))
	var requests []byte
	for op := range uint32(110) {
		for _, size := range []int{0, 1, 8, 200} {
			requests = append(requests, encode(op, root, make([]byte, requestHeader+size))...)
		}
	}
	replies, err := c.exchange(append(requests, encode(opReadlink, 1<<40, nil)...))
	if err != nil || decode[fuse.OutHeader](replies[len(replies)-replyHeader:]).Status != -int32(unix.ESTALE) {
		t.Errorf("the last request was not answered: %v", err)
	}
}

func FuzzStream(f *testing.F) {
	start := slices.Concat(encode(opInit, 0, &fuse.InitIn{Major: 7, Minor: 31}), encode(opLookup, root, nil, "work"))
	f.Add(slices.Concat(start, encode(opLookup, 2, nil, "to-file"), encode(opOpen, 3, &fuse.OpenIn{}), encode(opRead, 3, &fuse.ReadIn{Fh: 4, Size: 99})))
	f.Add(slices.Concat(start, encode(opRename2, root, &fuse.RenameIn{Newdir: 2}, ".jail", "x"), encode(opSetattr, 2, setattr(fuse.FATTR_MODE))))
	f.Add(slices.Concat(start, encode(opCreate, 2, &fuse.CreateIn{Flags: unix.O_RDWR}, "new"), encode(opWrite, 3, &fuse.WriteIn{Fh: 4}, "text")))
	f.Add(slices.Concat(start, encode(opOpendir, root, &fuse.OpenIn{}), encode(opReaddirplus, root, &fuse.ReadIn{Fh: 3, Size: 4096})))
	f.Fuzz(func(t *testing.T, requests []byte) {
		if bytes.Contains(requests, binary.NativeEndian.AppendUint32(nil, opFallocate)) {
			return // it could fill this machine's disk
		}
		_, _ = newClient(t, newTree(t)).exchange(requests) // the client checks the outcome
	})
}

// FuzzRequests sends well-formed requests, which get further than raw bytes do, and then attacks every node.
func FuzzRequests(f *testing.F) {
	bases := []string{"work", "d", "secret", "to-folder", "to-file", "fifo", ".jail", "dev", "shm", "pts", "proc", "..", "../.jail", "new"}
	f.Add([]byte{0, 0, 1, 0, 0, 1, 2, 0, 0, 0, 3, 0, 7, 0, 1, 3})
	f.Add([]byte{2, 0, 13, 12, 6, 0, 1, 1, 5, 1, 2, 0, 8, 1, 0, 0})
	f.Fuzz(func(t *testing.T, steps []byte) {
		c := newClient(t, newTree(t))
		// The root is not among the nodes to change, since the attacks need "work".
		nodes := []uint64{c.node("work"), c.node("work/d"), c.node("dev"), c.node("dev/shm")}
		for step := range slices.Chunk(steps[:min(len(steps)/4, 64)*4], 4) {
			node, base := nodes[int(step[1])%len(nodes)], bases[int(step[2])%len(bases)]
			otherNode, otherBase := nodes[int(step[3])%len(nodes)], bases[int(step[3])%len(bases)]
			var entry []byte
			switch step[0] % 9 {
			case 0:
				entry, _ = c.call(opLookup, node, nil, base)
			case 1:
				entry, _ = c.call(opMkdir, node, &fuse.MkdirIn{Mode: 0o755}, base)
			case 2:
				entry, _ = c.call(opSymlink, node, nil, base, otherBase)
			case 3:
				entry, _ = c.call(opCreate, node, &fuse.CreateIn{Flags: unix.O_RDWR | unix.O_TRUNC, Mode: 0o644}, base)
			case 4:
				entry, _ = c.call(opLink, node, &fuse.LinkIn{Oldnodeid: otherNode}, base)
			case 5:
				c.call(opUnlink, node, nil, base)
				c.call(opRmdir, node, nil, base)
			case 6, 7:
				c.call(opRename2, node, &fuse.RenameIn{Newdir: otherNode, Flags: uint32(step[0]%9-6) * unix.RENAME_EXCHANGE}, base, otherBase)
			case 8:
				c.call(opForget, node, &fuse.ForgetIn{Nlookup: uint64(step[2])})
			}
			if id := decode[fuse.EntryOut](entry).NodeId; id != 0 {
				nodes = append(nodes, id)
			}
		}
		for _, node := range nodes {
			c.attack(node)
		}
	})
}
