package packaged

import (
	"crypto/md5"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jail/jail/rootfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhatIsCopied(t *testing.T) {
	root, to := t.TempDir(), t.TempDir()+"/copy"
	write := func(name, text, written string, mode os.FileMode) {
		must(t, os.MkdirAll(path.Dir(root+name), 0o755))
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			must(t, os.Symlink(target, root+name))
			return
		}
		at, err := time.Parse(time.DateTime, "2020-01-"+written)
		must(t, err)
		must(t, os.WriteFile(root+name, []byte(text), 0o600))
		must(t, os.Chmod(root+name, mode))
		must(t, os.Chtimes(root+name, at, at))
	}
	// The package was unpacked on the 1st, before the log begins. dpkg last ran on the 20th.
	const unpacked, duringRun, betweenRuns, lastRun = "01 10:00:00", "10 10:00:30", "15 10:00:00", "20 10:00:00"
	digest := func(text string) string { return fmt.Sprintf("%x", md5.Sum([]byte(text))) }
	write(databaseDir+"/status", "Package: p\nConffiles:\n /etc/p/shipped "+digest("shipped")+"\n /etc/p/edited "+digest("before")+" obsolete\n", lastRun, 0o644)
	write(databaseDir+"/info/p.md5sums", digest("template")+"  usr/share/p/template\n"+digest("")+"  usr/share/p/empty\n", unpacked, 0o644)
	write(databaseDir+"/info/p.list", strings.Join([]string{
		"/etc", "/etc/p", "/etc/p/shipped", "/etc/p/edited", "/etc/p/private", "/etc/p/conf.d", "/etc/closed", "/etc/profile",
		"/usr/share/p", "/usr/share/p/template", "/usr/share/p/data", "/usr/share/p/config", "/var/lib/p", "/var/lib/service", databaseDir, "",
	}, "\n"), unpacked, 0o644)
	write("/var/lib/ucf/hashfile", digest("made")+"  /etc/p/made\n", unpacked, 0o644)
	write("/var/log/dpkg.log", "2020-01-10 10:00:00 startup packages configure\n2020-01-10 10:01:00 status installed p\n"+
		"2020-01-20 10:00:00 startup packages remove\n", lastRun, 0o644)
	write("/usr/share/p/template", "template", unpacked, 0o644)
	write("/usr/share/p/data", "-> ../../../var/lib/p/data", "", 0)
	write("/usr/share/p/config", "-> /etc/p/linked", "", 0)
	must(t, os.MkdirAll(root+"/etc/p/conf.d", 0o755))

	want := []string{
		"/proc/", rootfs.InUse, "/etc/", "/etc/p/", "/etc/p/conf.d/", "/var/", "/var/cache/", "/var/lib/", "/var/lib/dpkg/", "/var/lib/dpkg/status",
		"/var/lib/p/", "/var/lib/p/sub/", "/var/lib/service/",
	}
	for _, file := range []struct {
		name, text, written string
		mode                os.FileMode
		shown               bool
	}{
		{"/etc/p/shipped", "shipped", unpacked, 0o644, true},
		{"/etc/p/from-template", "template", betweenRuns, 0o644, true},
		{"/etc/p/made", "made", duringRun, 0o644, true},
		{"/etc/services", "edited", betweenRuns, 0o644, true},
		{"/etc/p/to-shown", "-> shipped", "", 0, true},
		{"/etc/p/to-usr", "-> /usr/share/p/template", "", 0, true},
		{"/var/lib/p/data", "generated", duringRun, 0o644, true},
		{"/var/lib/p/sub/older-than-log", "generated", "01 10:05:00", 0o644, true},

		{"/etc/profile", "shipped", unpacked, 0o644, false},
		{"/etc/p/edited", "token", duringRun, 0o644, false},
		{"/etc/p/linked", "token", duringRun, 0o644, false},
		{"/etc/p/private", "shipped", unpacked, 0o640, false},
		{"/etc/p/flag", "", duringRun, 0o644, false},
		{"/etc/closed/shipped", "shipped", unpacked, 0o644, false},
		{"/etc/unpackaged/copy", "shipped", unpacked, 0o644, false},
		{"/etc/p/to-edited", "-> edited", "", 0, false},
		{"/etc/p/to-nothing", "-> /usr/token", "", 0, false},
		{"/var/lib/service/token", "token", duringRun, 0o644, false},
		{"/var/lib/p/between-runs", "token", betweenRuns, 0o644, false},
		{"/var/lib/p/own-folder/between-runs", "token", betweenRuns, 0o644, false},
		{"/var/lib/p/long-after-unpacking", "token", "02 10:00:00", 0o644, false},
		{"/var/lib/p/since", "token", "21 10:00:00", 0o644, false},
		{"/var/lib/p/private", "token", duringRun, 0o600, false},
		{"/var/lib/p/anyones", "token", duringRun, 0o666, false},
	} {
		write(file.name, file.text, file.written, file.mode)
		if file.shown {
			want = append(want, file.name)
		}
	}
	must(t, os.Chmod(root+"/etc/closed", 0o750))

	must(t, copyPackaged(root, to))
	var got []string
	must(t, filepath.WalkDir(to, func(name string, entry fs.DirEntry, err error) error {
		if name = strings.TrimPrefix(name, to); name != "" && entry.IsDir() {
			got = append(got, name+"/")
		} else if name != "" {
			got = append(got, name)
		}
		return err
	}))
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}
