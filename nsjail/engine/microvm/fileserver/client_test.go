package fileserver

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The opcodes of linux/fuse.h.
const (
	opLookup, opForget, opGetattr, opSetattr, opReadlink, opSymlink = 1, 2, 3, 4, 5, 6
	opMknod, opMkdir, opUnlink, opRmdir, opLink                     = 8, 9, 10, 11, 13
	opOpen, opRead, opWrite, opRelease, opSetxattr                  = 14, 15, 16, 18, 21
	opInit, opOpendir, opReaddir, opCreate, opIoctl                 = 26, 27, 28, 35, 39
	opFallocate, opReaddirplus, opRename2, opTmpfile                = 43, 44, 45, 51
)

const (
	root   = fuse.FUSE_ROOT_ID
	canary = "canary-7f3a"
	// serverUID is who serves if the tests run as root.
	serverUID = 1234
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A tree is a served folder, top/root, with a canary in each place that the guest must not reach.
type tree struct {
	top, root string
	before    string
}

var forbidden = []string{"outside", "root/.jail", "root/proc", "root/dev/pts"}

func newTree(t testing.TB) *tree {
	top, err := os.MkdirTemp("", "fileserver-")
	must(t, err)
	tr := &tree{top: top, root: top + "/root"}
	t.Cleanup(func() {
		_ = filepath.WalkDir(top, func(name string, entry fs.DirEntry, _ error) error {
			if entry.IsDir() && os.Geteuid() != 0 {
				_ = os.Chmod(name, 0o700)
			}
			return nil
		})
		must(t, os.RemoveAll(top))
	})
	for _, folder := range forbidden {
		must(t, os.MkdirAll(top+"/"+folder, 0o755))
		must(t, os.WriteFile(top+"/"+folder+"/secret", []byte(canary), 0o644))
		must(t, os.WriteFile(top+"/"+folder+"/"+canary, nil, 0o644))
	}
	for _, folder := range []string{"dev/shm", "work/d", "usr"} {
		must(t, os.MkdirAll(tr.root+"/"+folder, 0o755))
	}
	must(t, os.WriteFile(tr.root+"/work/d/secret", []byte("harmless"), 0o644))
	must(t, os.Symlink("../.jail", tr.root+"/work/to-folder"))
	must(t, os.Symlink(top+"/outside/secret", tr.root+"/work/to-file"))
	must(t, unix.Mkfifo(tr.root+"/work/fifo", 0o644))
	if os.Geteuid() == 0 {
		must(t, filepath.WalkDir(top, func(name string, _ fs.DirEntry, _ error) error { return os.Lchown(name, serverUID, serverUID) }))
	}
	tr.before = tr.describe(t)
	return tr
}

func (tr *tree) describe(t testing.TB) string {
	var text strings.Builder
	for _, folder := range forbidden {
		must(t, filepath.WalkDir(tr.top+"/"+folder, func(name string, _ fs.DirEntry, _ error) error {
			var stat unix.Stat_t
			err := unix.Lstat(name, &stat)
			fmt.Fprintln(&text, name, stat.Ino, stat.Mode, stat.Nlink, stat.Size, stat.Mtim, stat.Ctim)
			return err
		}))
	}
	return text.String()
}

func (tr *tree) wantUntouched(t testing.TB) {
	t.Helper()
	must(t, os.Chmod(tr.root, 0o755))
	if after := tr.describe(t); after != tr.before {
		t.Errorf("the forbidden files were\n%s\nand are\n%s", tr.before, after)
	}
}

// becomeServer takes root's privileges from this thread, so that a fault in the server could not harm this machine.
func becomeServer(t testing.TB) (restore func()) {
	if os.Geteuid() != 0 {
		return func() {}
	}
	become := func(uid uintptr) {
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uid, uid, 0); errno != 0 {
			t.Error(errno)
		}
	}
	runtime.LockOSThread()
	become(serverUID)
	return func() {
		become(0)
		runtime.UnlockOSThread()
	}
}

// files prepares as Serve does, but for the tree.
func (tr *tree) files(t testing.TB) *files {
	unix.Umask(0)
	log.SetOutput(io.Discard)
	f, err := newFiles(tr.root, []string{"/work", "/dev/shm"})
	must(t, err)
	return f
}

// A client sends what no kernel would. It fails the test if a reply holds a canary.
type client struct {
	t testing.TB
	*files
	server *fuse.ProtocolServer
	buffer []byte
}

// newClient serves a tree on the test's own thread. At the end it checks that no canary was touched and no descriptor left open.
func newClient(t testing.TB, tr *tree) *client {
	before := openDescriptors(t)
	f := tr.files(t)
	restore := becomeServer(t)
	t.Cleanup(func() {
		restore()
		f.close()
		if left := openDescriptors(t) - before; left > 0 {
			t.Errorf("%d descriptors were left open", left)
		}
		tr.wantUntouched(t)
	})
	c := &client{t, f, f.protocolServer(), make([]byte, 8192)}
	c.want(0, opInit, 0, &fuse.InitIn{Major: 7, Minor: 31})
	return c
}

func openDescriptors(t testing.TB) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

// exchange serves a whole stream of requests, and returns the replies.
func (c *client) exchange(requests []byte) ([]byte, error) {
	var replies bytes.Buffer
	err := c.serve(struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(requests), &replies}, make([]byte, 8192), c.buffer)
	if errors.Is(err, errPanic) || strings.Contains(replies.String(), canary) {
		c.t.Errorf("got %q and %v", &replies, err)
	}
	return replies.Bytes(), err
}

// encode makes a request of one of go-fuse's structs, or nil for a bare header, and of strings.
func encode(op uint32, node uint64, in any, texts ...string) []byte {
	if in == nil {
		in = new(fuse.InHeader)
	}
	message, err := binary.Append(nil, binary.NativeEndian, in)
	if err != nil {
		panic(err)
	}
	for _, text := range texts {
		message = append(message, text+"\x00"...)
	}
	_, _ = binary.Encode(message, binary.NativeEndian, fuse.InHeader{Length: uint32(len(message)), Opcode: op, Unique: 1, NodeId: node})
	return message
}

func (c *client) call(op uint32, node uint64, in any, texts ...string) ([]byte, unix.Errno) {
	c.t.Helper()
	var replies bytes.Buffer
	must(c.t, c.answer(c.server, encode(op, node, in, texts...), c.buffer, &replies))
	reply := replies.Bytes()[len(c.notice):]
	if bytes.Contains(reply, []byte(canary)) {
		c.t.Errorf("opcode %d on node %d with %q gave away %q", op, node, texts, reply)
	}
	return reply[min(replyHeader, len(reply)):], unix.Errno(-decode[fuse.OutHeader](reply).Status)
}

func (c *client) want(errno unix.Errno, op uint32, node uint64, in any, texts ...string) []byte {
	c.t.Helper()
	reply, got := c.call(op, node, in, texts...)
	if got != errno {
		c.t.Errorf("opcode %d on node %d with %q: got %q, want %q", op, node, texts, got, errno)
	}
	return reply
}

// decode gives the zero value for a reply that is too short, as one with an error is.
func decode[T any](reply []byte) (value T) {
	_, _ = binary.Decode(reply, binary.NativeEndian, &value)
	return value
}

// child returns 0 if there is no such node.
func (c *client) child(folder uint64, base string) uint64 {
	reply, _ := c.call(opLookup, folder, nil, base)
	return decode[fuse.EntryOut](reply).NodeId
}

func (c *client) node(path string) uint64 {
	c.t.Helper()
	node := uint64(root)
	for base := range strings.SplitSeq(path, "/") {
		if node = c.child(node, base); node == 0 {
			c.t.Fatalf("no %s in %s", base, path)
		}
	}
	return node
}

func (c *client) entries(folder uint64) (names []string) {
	c.t.Helper()
	handle := decode[fuse.OpenOut](c.want(0, opOpendir, folder, &fuse.OpenIn{})).Fh
	entries, _, err := fuse.ParseDirLookupEntries(c.want(0, opReaddirplus, folder, &fuse.ReadIn{Fh: handle, Size: 4096}))
	must(c.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

func setattr(valid uint32) *fuse.SetAttrIn {
	return &fuse.SetAttrIn{SetAttrInCommon: fuse.SetAttrInCommon{Valid: valid, Mode: 0o777, Mtime: 1}}
}

// attack tries every way to read or change a node, and what is in it. The canaries tell if one worked.
func (c *client) attack(node uint64) {
	for _, flags := range []uint32{unix.O_RDONLY, unix.O_RDWR | unix.O_TRUNC} {
		for _, open := range []uint32{opOpen, opOpendir} {
			reply, _ := c.call(open, node, &fuse.OpenIn{Flags: flags})
			for _, read := range []uint32{opRead, opReaddir, opReaddirplus} {
				c.call(read, node, &fuse.ReadIn{Fh: decode[fuse.OpenOut](reply).Fh, Size: 4096})
			}
		}
	}
	for _, valid := range []uint32{fuse.FATTR_MODE, fuse.FATTR_SIZE, fuse.FATTR_MTIME} {
		c.call(opSetattr, node, setattr(valid))
	}
	c.call(opLink, c.node("work"), &fuse.LinkIn{Oldnodeid: node}, fmt.Sprint("link", node))
	c.call(opTmpfile, node, &fuse.CreateIn{Flags: unix.O_RDWR}, "/")
	if inner := c.child(node, "secret"); inner != 0 {
		c.attack(inner)
	}
	c.attackName(node, "secret")
}

// attackName tries every way to make, move or remove a name, and counts those that worked.
func (c *client) attackName(folder uint64, base string) (worked int) {
	work := c.node("work")
	reply, _ := c.call(opMknod, work, &fuse.MknodIn{Mode: unix.S_IFREG | 0o644}, "own")
	count := func(_ []byte, errno unix.Errno) {
		if errno == 0 {
			worked++
		}
	}
	count(c.call(opCreate, folder, &fuse.CreateIn{Flags: unix.O_RDWR | unix.O_TRUNC}, base))
	count(c.call(opMkdir, folder, &fuse.MkdirIn{}, base))
	count(c.call(opMknod, folder, &fuse.MknodIn{Mode: unix.S_IFIFO}, base))
	count(c.call(opSymlink, folder, nil, base, "target"))
	count(c.call(opLink, folder, &fuse.LinkIn{Oldnodeid: decode[fuse.EntryOut](reply).NodeId}, base))
	for _, flags := range []uint32{unix.RENAME_EXCHANGE, 0} {
		count(c.call(opRename2, work, &fuse.RenameIn{Newdir: folder, Flags: flags}, "own", base))
	}
	count(c.call(opRename2, folder, &fuse.RenameIn{Newdir: work}, base, "taken"))
	count(c.call(opUnlink, folder, nil, base))
	count(c.call(opRmdir, folder, nil, base))
	c.call(opUnlink, work, nil, "own")
	return worked
}
