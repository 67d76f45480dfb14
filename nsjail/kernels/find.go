package kernels

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/state"
)

// GetCommand gets a kernel on Debian, without root. linux-image-cloud-amd64 only depends on the package that holds one.
const GetCommand = `p=$(apt-cache depends linux-image-cloud-amd64 | grep -o 'linux-image-[0-9].*') && apt-get download $p && jailctl kernel import ${p}_*.deb`

// ErrNone is the error of [Find] on a host that has no kernel for a guest.
var ErrNone = errors.New("there is no guest kernel; on Debian, get one with: " + GetCommand)

// UnpackJob is the job of jailctl's that saves an installed kernel, given its file.
const UnpackJob = "kernel-unpack"

const installedPrefix = "/boot/vmlinuz-"

// Find returns the kernel that a guest gets: the first of [List]. It refuses a damaged one, and writes nothing.
func Find() (*Kernel, error) {
	if runtime.GOARCH != "amd64" {
		return nil, errors.New("guest kernels are for amd64 only; use --isolation gvisor")
	}
	all, err := List()
	if err != nil {
		return nil, err
	} else if len(all) == 0 {
		return nil, ErrNone
	}
	return all[0], all[0].Check()
}

// List returns the imported kernels, the last import first, and then the installed cloud
// kernels, the highest release first. Its error names those whose records cannot be read.
func List() (all []*Kernel, failed error) {
	s, err := storeOf(state.Kernels)
	if err != nil {
		return nil, err
	}
	names, failed := s.Names()
	for _, name := range names {
		if k, err := read(s, name); err == nil {
			all = append(all, k)
		} else if !errors.Is(err, fs.ErrNotExist) { // it was removed just now
			failed = errors.Join(failed, err)
		}
	}
	slices.SortFunc(all, func(a, b *Kernel) int { return b.Created.Compare(a.Created) })

	files, _ := filepath.Glob(installedPrefix + "*-cloud-amd64")
	slices.SortFunc(files, func(a, b string) int { return compareReleases(b, a) })
	for _, file := range files {
		if k, err := Installed(file); err == nil {
			all = append(all, k)
		}
	}
	return all, failed
}

// Installed returns the kernel of a file in /boot, which is unpacked if the cache has a sound copy of it.
func Installed(file string) (*Kernel, error) {
	release := strings.TrimPrefix(file, installedPrefix)
	var stat syscall.Stat_t
	if err := syscall.Stat(file, &stat); err != nil {
		return nil, &os.PathError{Op: "stat", Path: file, Err: err}
	} else if _, err := os.Stat("/lib/modules/" + release); err != nil {
		return nil, err
	}
	s, err := storeOf(state.UnpackedKernels)
	if err != nil {
		return nil, err
	} else if err := s.CheckName(release); err != nil {
		return nil, err
	}
	stamp := fmt.Sprint(stat.Size, stat.Mtim.Nano())
	if k, err := read(s, release); err == nil && k.Installed == file && k.Stamp == stamp && k.Check() == nil {
		return k, nil
	}
	return &Kernel{Release: release, Installed: file, Stamp: stamp}, nil
}

// Unpack has jailctl put an installed kernel in the cache, unless k has its Dir already.
func (k *Kernel) Unpack(programs helper.Programs) error {
	if k.Dir != "" {
		return nil
	}
	if _, err := programs.Ask("--isolation microvm", nil, UnpackJob, k.Installed); err != nil {
		return err
	}
	unpacked, err := Installed(k.Installed)
	if err != nil {
		return err
	} else if unpacked.Dir == "" {
		return errors.New(k.Installed + " changed as it was unpacked; run again")
	}
	*k = *unpacked
	return nil
}

// compareReleases orders by the numbers in a release, so that 6.12 follows 6.9.
func compareReleases(a, b string) int {
	isNotDigit := func(c rune) bool { return c < '0' || c > '9' }
	return slices.CompareFunc(strings.FieldsFunc(a, isNotDigit), strings.FieldsFunc(b, isNotDigit), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
	})
}

// EachUnpacked visits the cache's copies of installed kernels. isCurrent says whether a guest could still get one.
func EachUnpacked(visit func(tree string, isCurrent bool, remove func() error)) error {
	s, err := storeOf(state.UnpackedKernels)
	if err != nil {
		return err
	}
	names, err := s.Names()
	for _, name := range names {
		if tree, err := s.Find(name); err == nil {
			k, err := Installed(installedPrefix + name)
			visit(tree, err == nil && k.Dir != "", func() error { return s.Remove(name) })
		}
	}
	return err
}
