package filter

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

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
)

// A cacheEntry is the start of a cached file: all that a compiled profile
// depends on. The program and its checksum follow. The whole of it is compared,
// so the file's name need not be a strong hash.
type cacheEntry []byte

func newCacheEntry(profile []byte) cacheEntry {
	var system unix.Utsname
	_ = unix.Uname(&system)
	header := fmt.Appendf(nil, "jail %s %s %s %d\n", wire.Version, runtime.GOARCH, unix.ByteSliceToString(system.Release[:]), len(profile))
	return append(header, profile...)
}

func checksum(data []byte) []byte {
	hash := fnv.New64a()
	hash.Write(data)
	return hash.Sum(nil)
}

func (e cacheEntry) name() string { return fmt.Sprintf("%x", checksum(e)) }

// load returns nil unless the entry is whole, and nobody else could have written it.
func (e cacheEntry) load() []byte {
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
	if !found || !isFilter(program) || !bytes.Equal(rest[len(program):], checksum(program)) {
		return nil
	}
	return program
}

// store ignores failure, which only costs the next run a compilation.
func (e cacheEntry) store(program []byte) {
	dir, err := state.Filters.Make()
	if err != nil {
		return
	}
	file, err := os.CreateTemp(dir, "new-")
	if err != nil {
		return
	}
	_, err = file.Write(slices.Concat(e, program, checksum(program)))
	if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), filepath.Join(dir, e.name())) != nil {
		os.Remove(file.Name())
	}
}
