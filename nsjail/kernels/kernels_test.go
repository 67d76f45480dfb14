package kernels

import (
	"errors"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func saved(t *testing.T, release string) *Kernel {
	if runtime.GOARCH != "amd64" {
		t.Skip("guest kernels are for amd64 only")
	}
	k := &Kernel{Release: release, Modules: []string{"fuse"}}
	check(t, k.Save(map[string][]byte{Image: []byte("kernel"), ModuleFile("fuse"): []byte("module")}))
	return k
}

func TestTheLastImportIsChosen(t *testing.T) {
	t.Setenv("JAIL_HOME", t.TempDir())
	for _, release := range []string{"6.12", "6.1", "6.12"} {
		saved(t, release)
		if k, err := Find(); err != nil || k.Release != release {
			t.Errorf("after %s: got %+v, %v", release, k, err)
		}
	}
	check(t, Remove("6.12"))
	if k, err := Find(); err != nil || k.Release != "6.1" {
		t.Errorf("got %+v, %v", k, err)
	}
}

func TestAnyUserCanReadTheFiles(t *testing.T) {
	t.Setenv("JAIL_HOME", t.TempDir())
	defer syscall.Umask(syscall.Umask(0o077))
	k := saved(t, "6")
	for name, want := range map[string]os.FileMode{".": 0o755, "modules": 0o755, Image: 0o644, ModuleFile("fuse"): 0o644} {
		if info, err := os.Stat(path.Join(k.Dir, name)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v", name, info, err)
		}
	}
}

func TestDamageIsRefused(t *testing.T) {
	const record = "../kernel.json"
	for _, test := range []struct{ file, content, want string }{
		{Image, "kernal", "damaged (vmlinux has changed)"},
		{Image, "ker", "damaged (vmlinux has changed)"},
		{ModuleFile("fuse"), "", "damaged"},
		{record, "", "damaged"},
		{record, `{"release`, "damaged"},
		{record, `{"release": "6", "version": 1}`, "malformed"},
		{record, `{"version": 2}`, "upgrade jail"},
	} {
		t.Setenv("JAIL_HOME", t.TempDir())
		name := path.Join(saved(t, "6").Dir, test.file)
		if test.content == "" {
			check(t, os.Remove(name))
		} else {
			check(t, os.WriteFile(name, []byte(test.content), 0o644))
		}
		if _, err := Find(); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
		check(t, Remove("6"))
	}
}

func TestACopiedStoreStillOpens(t *testing.T) {
	t.Setenv("JAIL_HOME", t.TempDir())
	check(t, os.Chtimes(path.Join(saved(t, "6").Dir, Image), time.Time{}, time.Unix(1, 0)))
	_, err := Find()
	check(t, err)
}

func TestALockedKernelOutlivesItsName(t *testing.T) {
	t.Setenv("JAIL_HOME", t.TempDir())
	k := saved(t, "6")
	release, err := k.Lock()
	check(t, err)
	check(t, Remove("6"))
	check(t, k.Check())
	release()
	saved(t, "7")
	if _, err := os.Stat(k.Dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("it is still there: %v", err)
	}
}

func TestReleasesSortByTheirNumbers(t *testing.T) {
	want := []string{"6.1.0-9-cloud-amd64", "6.1.0-59-cloud-amd64", "6.9.7+bpo-cloud-amd64", "6.12.9+deb13-cloud-amd64", "6.12.43+deb13-cloud-amd64"}
	if got := slices.SortedFunc(slices.Values(slices.Sorted(slices.Values(want))), compareReleases); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
