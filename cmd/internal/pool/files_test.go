package pool_test

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

func write(t *testing.T, f pool.Files, path, text string) (pool.Entry, error) {
	return f.Write(t.Context(), path, strings.NewReader(text), pool.WriteOptions{})
}

func read(t *testing.T, f pool.Files, path string) (string, error) {
	content, _, err := f.Open(t.Context(), path)
	if err != nil {
		return "", err
	}
	defer content.Close()
	text, err := io.ReadAll(content)
	return string(text), err
}

func TestFileCalls(t *testing.T) {
	s := newSandbox(t, nsjail.Policy{Disk: 8 << 20, MaxOutput: 1000})
	f, ctx, big := s.Files(false), t.Context(), strings.Repeat("0123456789\x00\xff", 100_000)
	entry := must(write(t, f, "a/b/big", big))
	want(t, "the entry", fmt.Sprint(entry.Path, " ", entry.Size, " ", entry.Owner, " ", entry.Group), "/home/user/a/b/big 1200000 user user")
	want(t, "the bytes", must(read(t, f, "~/a/b/big")) == big, true)
	entry = must(write(t, s.Files(true), "empty", ""))
	want(t, "root's", entry.Path+" "+entry.Owner+must(read(t, f, entry.Path)), "/root/empty root")

	for _, name := range []string{"user.x.old", "user.x.new"} {
		entry = must(f.Write(ctx, "a/tagged", strings.NewReader("x"), pool.WriteOptions{Attributes: map[string]string{name: "v"}, DropAttributes: "user.x."}))
	}
	want(t, "the attributes", fmt.Sprint(entry.Attributes), "map[user.x.new:v]")

	output(t, s, bash("ln -s b a/link; ln -s nowhere a/broken; mkfifo pipe"))
	var listed []string
	for _, entry := range must(f.List(ctx, "a", 2)) {
		listed = append(listed, strings.TrimPrefix(entry.Path, "/home/user/a/")+":"+entry.Mode.String()[:1]+entry.Target)
	}
	want(t, "the listing", strings.Join(listed, " "), "b:d b/big:- broken:Lnowhere link:d/home/user/a/b tagged:-")

	want(t, "a move", must(f.Move(ctx, "a", "/0/a")).Path, "/0/a")
	want(t, "what was moved", must(f.Stat(ctx, "/0/a/link/big")).Size, 1200000)
	check(t, f.Remove(ctx, "/0"))
	check(t, f.Remove(ctx, "/0"))
	wantError(t, "what was removed", second(f.Stat(ctx, "/0")), fs.ErrNotExist)

	wantError(t, "a folder again", second(f.MakeDir(ctx, must(f.MakeDir(ctx, "d/e")).Path)), syscall.EEXIST)
	wantError(t, "a folder at a file", second(f.MakeDir(ctx, "/root/empty")), syscall.ENOTDIR)
	wantError(t, "listing a file", second(f.List(ctx, "/root/empty", 1)), syscall.ENOTDIR)
	wantError(t, "listing a pipe", second(f.List(ctx, "pipe", 1)), syscall.ENOTDIR)
	wantError(t, "a missing file", second(f.Stat(ctx, "absent")), fs.ErrNotExist)
	wantError(t, "reading a folder", second(read(t, f, "d")), syscall.EISDIR)
	wantError(t, "reading a pipe", second(read(t, f, "pipe")), syscall.EINVAL)
	wantError(t, "a NUL", second(f.Stat(ctx, "a\x00")), pool.ErrInvalid)

	must(write(t, f, "old", "old"))
	broken := io.MultiReader(strings.NewReader(big), iotest.ErrReader(io.ErrUnexpectedEOF))
	wantError(t, "too much", second(f.Write(ctx, "old", bytes.NewReader(make([]byte, 16<<20)), pool.WriteOptions{})), syscall.ENOSPC)
	wantError(t, "a broken upload", second(f.Write(ctx, "old", broken, pool.WriteOptions{})), io.ErrUnexpectedEOF)
	want(t, "the file after both", must(read(t, f, "old")), "old")
	want(t, "a file of over half the disk", must(write(t, f, "old", strings.Repeat(big, 4))).Size, 4800000)
}

func TestFileCallsStayInside(t *testing.T) {
	share, copied, outside := t.TempDir(), t.TempDir(), t.TempDir()
	for _, name := range []string{share + "/plain", share + "/hidden", outside + "/canary", copied + "/file"} {
		check(t, os.WriteFile(name, []byte("canary"), 0o666))
	}
	s := newSandbox(t, nsjail.Policy{
		ReadOnly: []nsjail.Share{{Source: share, Target: "/share"}}, CopyOnWrite: []nsjail.Share{{Source: copied, Target: "/cow"}}, Hide: []string{share + "/hidden"},
	})
	output(t, s, bash("ln -s "+outside+" /out; ln -s /share /in"))
	for _, f := range []pool.Files{s.Files(false), s.Files(true)} {
		want(t, "a shared file", must(read(t, f, "/in/plain")), "canary")
		for _, path := range []string{"/in/hidden", "/out/canary", "/../.." + outside + "/canary", "/proc/1/root" + outside + "/canary", "/proc/self/exe"} {
			if text, _ := read(t, f, path); text != "" {
				t.Errorf("%s gave %.20q", path, text)
			}
		}
		wantError(t, "writing to a read-only share", second(write(t, f, "/in/plain", "x")), syscall.EROFS)
		wantError(t, "removing from it", f.Remove(t.Context(), "/in/plain"), syscall.EROFS)
	}
	_, _ = write(t, s.Files(true), "/out/canary", "x")
	check(t, second(s.Files(false).Move(t.Context(), "/cow/file", "moved")))
	want(t, "a move between mounts", output(t, s, bash("ls /cow; cat ~/moved")), "canary")
	output(t, s, bash("mkdir -p d/e; mv moved d/e; ln -s e/moved d/link; mkfifo d/pipe"))
	want(t, "a move that would drop a pipe fails", second(s.Files(false).Move(t.Context(), "d", "/cow/d")) != nil, true)
	want(t, "what that left", output(t, s, bash("ls -A /cow; cat d/link; rm d/pipe")), "canary")
	check(t, second(s.Files(false).Move(t.Context(), "d", "/cow/d")))
	want(t, "a folder's move", output(t, s, bash("ls; ls -A /cow; cat /cow/d/link")), "d\ncanary")
	for _, name := range []string{share + "/plain", outside + "/canary", copied + "/file"} {
		want(t, name, string(must(os.ReadFile(name))), "canary")
	}

	// All sandboxes run one copy of jailctl, whose mode its owner could take away.
	defer must(s.Files(false).Watch(t.Context(), "/", false)).Close()
	want(t, "the jobs that a program can see, and reach", output(t, s, bash(`for p in /proc/[0-9]*; do
		grep -qa 'files.$' $p/cmdline 2>/dev/null && [ $p != /proc/$$ ] && { echo seen; stat -L $p/exe &>/dev/null && echo reached; }; done | sort -u`)), "seen")
}

func TestAFileCallIsNotChargedForJailctl(t *testing.T) {
	// Half of this program's size leaves room for the job's own memory.
	s := newSandbox(t, nsjail.Policy{Memory: max(must(os.Stat("/proc/self/exe")).Size()/2, 12<<20), Without: []nsjail.Layer{nsjail.Cgroup}})
	watcher := must(s.Files(false).Watch(t.Context(), ".", false))
	output(t, s, bash("sleep 0.2; echo >f"))
	want(t, "the event", must(watcher.Next()).Name, "f")
}

func TestWatching(t *testing.T) {
	s := newSandbox(t, nsjail.Policy{})
	f := s.Files(false)
	output(t, s, bash("mkdir -p w/old"))
	flat, deep := must(f.Watch(t.Context(), "w", false)), must(f.Watch(t.Context(), "w", true))
	expect := func(w *pool.Watcher, events string) {
		t.Helper()
		for wanted := range strings.FieldsSeq(events) {
			event := must(w.Next())
			want(t, "the event", string(event.Kind)+":"+event.Name, wanted)
		}
	}
	output(t, s, bash("cd w; echo >old/f; mv old new"))
	expect(deep, "create:old/f write:old/f rename:old create:new")
	output(t, s, bash("cd w; mkdir a"))
	expect(deep, "create:a")
	output(t, s, bash("cd w; chmod 600 new/f"))
	want(t, "the entry's mode", must(deep.Next()).Entry.Mode, 0o600)
	output(t, s, bash("cd w; mkdir -p a/b/c; rm new/f"))
	for seen := map[string]bool{}; !seen["create:a/b/c"] || !seen["remove:new/f"]; {
		event := must(deep.Next())
		seen[string(event.Kind)+":"+event.Name] = true
	}
	expect(flat, "rename:old create:new create:a")
	must(write(t, f, "w/sent", "x"))
	expect(flat, "create:sent write:sent")
	flat.Close()
	want(t, "Next after Close fails", second(flat.Next()) != nil, true)
	wantError(t, "a missing folder", second(f.Watch(t.Context(), "absent", false)), fs.ErrNotExist)
	wantError(t, "a file", second(f.Watch(t.Context(), "/etc/passwd", false)), syscall.ENOTDIR)

	var err error
	for i := 0; err == nil && i < 20; i++ {
		_, err = f.Watch(t.Context(), "w", false)
	}
	wantError(t, "too many watchers", err, pool.ErrFull)
	s.Kill()
	for err = nil; err == nil; {
		_, err = deep.Next()
	}
	wantError(t, "a watcher of a killed sandbox", err, pool.ErrEnded)
}

// A jailctl that is not static runs the sandbox's /etc/ld.so.preload, whose code may own the copy that all share.
func TestFileCallsSurviveASpoiltCopyOfJailctl(t *testing.T) {
	s := newSandbox(t, nsjail.Policy{})
	must(s.Files(false).Stat(t.Context(), "/"))
	spoilt := 0
	for _, name := range must(filepath.Glob("/proc/self/fd/*")) {
		if target, _ := os.Readlink(name); strings.HasPrefix(target, "/memfd:jailctl") {
			check(t, os.Chmod(name, 0))
			defer func() { check(t, os.Chmod(name, 0o111)) }()
			spoilt++
		}
	}
	want(t, "the copies", spoilt, 1)
	for range 2 {
		check(t, second(s.Files(false).Stat(t.Context(), "/")))
	}
}
