package workspace

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// scratch returns a folder that anyone may write to, and the id to write as: nobody's, if we are root.
func scratch(t *testing.T) (base *os.File, uid, gid int) {
	t.Helper()
	base, err := os.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { base.Close() })
	if err := base.Chmod(0o777); err != nil {
		t.Fatal(err)
	}
	if os.Geteuid() == 0 {
		return base, 65534, 65534
	}
	return base, os.Geteuid(), os.Getegid()
}

func TestWriteFile(t *testing.T) {
	base, uid, gid := scratch(t)
	if err := os.Symlink("a", filepath.Join(base.Name(), "symlink")); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name, text string
		executable bool
		err        error
	}{
		{name: "top", text: "x"},
		{name: "a/b/script", text: "#!/bin/sh\n", executable: true},
		{name: "top", err: unix.EEXIST},
		{name: "a/b", err: unix.EEXIST},
		{name: "symlink", err: unix.EEXIST},
		{name: "top/x", err: unix.ENOTDIR},
		{name: "symlink/x", err: unix.ENOTDIR},
	} {
		err := WriteFile(base, c.name, c.text, uid, gid)
		if !errors.Is(err, c.err) {
			t.Fatalf("%s: got %v, want %v", c.name, err, c.err)
		}
		if err != nil {
			continue
		}
		path := filepath.Join(base.Name(), c.name)
		var stat unix.Stat_t
		text, err := os.ReadFile(path)
		if err := errors.Join(err, unix.Stat(path, &stat)); err != nil {
			t.Fatal(err)
		}
		if string(text) != c.text || int(stat.Uid) != uid || int(stat.Gid) != gid || (stat.Mode&0o100 != 0) != c.executable {
			t.Errorf("%s holds %q, with owner %d:%d and mode %o", c.name, text, stat.Uid, stat.Gid, stat.Mode)
		}
	}
	if dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0); dumpable != 1 {
		t.Errorf("the dumpable flag is now %d", dumpable)
	}
}

func TestAnExecutableIsNotBusyOnceWritten(t *testing.T) {
	base, uid, gid := scratch(t)
	child := exec.Command("sleep", "0.1")
	err := owner{uid, gid}.writeFile(int(base.Fd()), "script", 0o755, func(w io.Writer) error {
		child.ExtraFiles = []*os.File{w.(*os.File)}
		return errors.Join(WriteText("#!/bin/sh\n")(w), child.Start())
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(exec.Command(filepath.Join(base.Name(), "script")).Run(), child.Wait()); err != nil {
		t.Error(err)
	}
}

func TestRemoveWhateverTheModes(t *testing.T) {
	base, uid, gid := scratch(t)
	outside, tree := filepath.Join(base.Name(), "outside"), filepath.Join(base.Name(), "tree")
	if err := os.Chmod(filepath.Dir(base.Name()), 0o755); err != nil {
		t.Fatal(err)
	}
	// With another fsuid, root loses the capabilities that override modes.
	err := owner{uid, gid}.do(func() error {
		return errors.Join(
			os.Mkdir(outside, 0o500),
			os.MkdirAll(tree+"/a/b/c", 0o700),
			os.WriteFile(tree+"/a/b/c/file", nil, 0),
			os.Symlink(outside, tree+"/a/symlink"),
			unix.Mkfifo(tree+"/a/pipe", 0),
			os.Chmod(tree+"/a/b/c", 0o500), os.Chmod(tree+"/a/b", 0o300), os.Chmod(tree+"/a", 0), os.Chmod(tree, 0),
			Remove(tree),
		)
	})
	if _, gone := os.Lstat(tree); err != nil || !errors.Is(gone, unix.ENOENT) {
		t.Errorf("Remove: %v; Lstat: %v", err, gone)
	}
	if info, err := os.Stat(outside); err != nil || info.Mode().Perm() != 0o500 {
		t.Errorf("the symlink's target was touched: %v, %v", info, err)
	}
}

func TestADeepNameHoldsFewDescriptors(t *testing.T) {
	const depth = 300
	base, uid, gid := scratch(t)
	err := owner{uid, gid}.inFolder(int(base.Fd()), strings.Repeat("a/", depth)+"f", func(int, string) error {
		open, err := os.ReadDir("/proc/self/fd")
		if len(open) >= depth {
			t.Errorf("%d descriptors are open", len(open))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
