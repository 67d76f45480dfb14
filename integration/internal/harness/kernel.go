package harness

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jail/jail/nsjail/kernels"
)

// A Kernel is Debian's cloud kernel, as every test of this machine shares it. No test may write to its files.
type Kernel struct {
	Release string
	// Dir holds vmlinux and modules/NAME.ko, and Package is the .deb that they came from.
	Dir, Package string

	store string
}

// Debian 12's default is 6.1, and 13 has no package that names 6.12.
const kernelScript = `mkdir "$1"; cd "$1"
	package=$(apt-cache depends linux-image-6.12-cloud-amd64 linux-image-cloud-amd64 | grep -oPm1 'Depends: \Klinux-image-.*')
	apt-get -qq download "$package"
	mv ./*.deb kernel.deb
	JAIL_HOME=$PWD "$JCTL" kernel import kernel.deb`

var guestKernel struct {
	sync.Mutex
	Kernel
}

// GuestKernel returns a kernel for --isolation microvm, which the first test on this machine downloads
// and imports. It calls [Skip] without QEMU or the package, and implies [Long].
func GuestKernel(t *testing.T) Kernel {
	t.Helper()
	Long(t)
	if runtime.GOARCH != "amd64" {
		t.Skip("the microVM level is for amd64 only")
	}
	Need(t, "qemu-system-x86_64")
	guestKernel.Lock()
	defer guestKernel.Unlock()
	if guestKernel.Dir != "" {
		return guestKernel.Kernel
	}
	cache := installOnce(t, "apt-get", "Debian's cloud kernel", strconv.Itoa(kernels.Version), kernelScript, "JCTL="+Binary(t, "jailctl"))
	public := filepath.Join(top, "kernel")
	publish(t, cache, public)
	k := Kernel{Package: filepath.Join(public, "kernel.deb"), store: filepath.Join(public, "kernels")}
	names, _ := filepath.Glob(filepath.Join(k.store, "names", "*"))
	if len(names) != 1 {
		t.Fatalf("%s holds %d kernels; remove it", cache, len(names))
	}
	tree, err := filepath.EvalSymlinks(names[0])
	if err != nil {
		t.Fatal(err)
	}
	k.Release, k.Dir = filepath.Base(names[0]), filepath.Join(tree, "guest")
	guestKernel.Kernel = k
	return k
}

// UseGuestKernel puts the [GuestKernel] in the caller's store, by hard links.
func (c *Caller) UseGuestKernel() Kernel {
	c.t.Helper()
	k := GuestKernel(c.t)
	store := filepath.Join(c.JailHome, "kernels")
	if c.Exists(store) {
		return k
	}
	c.Check(filepath.WalkDir(k.store, func(from string, entry fs.DirEntry, err error) error {
		to := store + strings.TrimPrefix(from, k.store)
		switch {
		case err != nil:
		case entry.IsDir():
			c.Mkdir(to)
		case strings.HasSuffix(from, ".json"): // a link to a record would keep its tree from being removed
			c.WriteFile(to, c.ReadFile(from))
		default:
			err = os.Link(from, to)
		}
		return err
	}))
	return k
}

// VMM is the one that the suites of the microVM level run under.
func VMM() string { return cmp.Or(os.Getenv("JAIL_TEST_VMM"), "qemu-tcg") }
