package nsjail

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
)

// protectCache keeps the program from planting a later run's filter or compiled module.
func (s *spec) protectCache(folder state.Folder) error {
	dir, err := folder.Path()
	if err != nil {
		return nil // so there is no cache
	}
	cache := resolveMissing(dir)
	for _, share := range s.shares {
		if share.Kind == rootfs.Share && share.Writable && rootfs.Within(share.Source.Path, cache) {
			return fmt.Errorf("--rw %s: that is jail's cache of %s programs, which no program may write", share.Source.Path, folder.Name)
		}
	}
	for _, place := range s.shownAt(cache) {
		if holder := rootfs.Holder(s.setup.Root.Entries, place); !holder.Writable || holder.Kind == rootfs.Mask {
			continue
		}
		s.pin(place)
		s.onPrepare = append(s.onPrepare, func(*run) error {
			_, err := folder.Make() // only what exists can be pinned
			return err
		})
	}
	return nil
}

// resolveMissing resolves the links in as much of an absolute path as exists.
func resolveMissing(name string) string {
	if source, err := rootfs.Resolve(name); err == nil {
		return source.Path
	} else if name == "/" {
		return name
	}
	return filepath.Join(resolveMissing(filepath.Dir(name)), filepath.Base(name))
}

// A filterEntry is the start of a cached file: all that a compiled profile
// depends on. The program and its checksum follow. The whole of it is compared,
// so the file's name need not be a strong hash.
type filterEntry []byte

func newFilterEntry(profile []byte) filterEntry {
	var system unix.Utsname
	_ = unix.Uname(&system)
	header := fmt.Appendf(nil, "jail %s %s %s %d\n", Version, runtime.GOARCH, unix.ByteSliceToString(system.Release[:]), len(profile))
	return append(header, profile...)
}

func filterSum(data []byte) []byte {
	hash := fnv.New64a()
	hash.Write(data)
	return hash.Sum(nil)
}

func (e filterEntry) name() string { return fmt.Sprintf("%x", filterSum(e)) }

// load returns nil unless the entry is whole, and nobody else could have written it.
func (e filterEntry) load() []byte {
	dir, err := state.Filters.Path()
	if err != nil {
		return nil
	}
	file, err := os.OpenFile(filepath.Join(dir, e.name()), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) != nil || int(stat.Uid) != os.Geteuid() || stat.Mode != unix.S_IFREG|0o600 {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(file, 2*maxProfileBytes))
	rest, found := bytes.CutPrefix(data, e)
	program := rest[:max(len(rest)-8, 0)]
	if !found || !isFilter(program) || !bytes.Equal(rest[len(program):], filterSum(program)) {
		return nil
	}
	return program
}

// store ignores failure, which only costs the next run a compilation.
func (e filterEntry) store(program []byte) {
	dir, err := state.Filters.Make()
	if err != nil {
		return
	}
	file, err := os.CreateTemp(dir, "new-")
	if err != nil {
		return
	}
	_, err = file.Write(slices.Concat(e, program, filterSum(program)))
	if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), filepath.Join(dir, e.name())) != nil {
		os.Remove(file.Name())
	}
}
