// Package filter turns a user's seccomp profile into a program, through jailctl and a cache.
package filter

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/state"
)

// maxProfileBytes is the compiler's own limit.
const maxProfileBytes = 1 << 20

// A Profile is a compiled profile. As an attachment it caches a newly compiled one, which planning may not do.
type Profile struct {
	// Path is absolute, so that a file named "none" cannot pass for anything else in a result.
	Path    string
	Program []byte
	// uncached is set if jailctl had to compile it.
	uncached cacheEntry
}

// Load gets the profile in a file from the cache, or has jailctl compile it.
func Load(name string, programs helper.Programs) (*Profile, error) {
	flag := "--seccomp " + name
	text, err := readProfile(name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; give default, strict, or a file in Docker's format (--without seccomp waives the filter)", flag, cmp.Or(errors.Unwrap(err), err))
	}
	entry := newCacheEntry(text)
	p := &Profile{Program: entry.load()}
	if p.Path, err = hostfs.Abs(name); err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	} else if p.Program != nil {
		return p, nil
	}
	if p.Program, err = programs.Ask(flag, text, "seccomp"); err != nil {
		return nil, err
	} else if !isFilter(p.Program) {
		return nil, errors.New(flag + ": jailctl did not answer with a filter; install jail and jailctl from one release")
	}
	p.uncached = entry
	return p, nil
}

func (p *Profile) Open(*sandbox.Handles, *sandbox.Recorder) error {
	if p.uncached != nil {
		data := slices.Concat(p.uncached, p.Program, checksum(p.Program))
		state.Filters.Store(p.uncached.name(), bytes.NewReader(data), int64(len(data)))
	}
	return nil
}

func (p *Profile) Finish(*sandbox.Exit) {}

func readProfile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxProfileBytes+1))
}

func isFilter(program []byte) bool {
	return len(program) > 0 && len(program)%unix.SizeofSockFilter == 0 && len(program) <= unix.BPF_MAXINSNS*unix.SizeofSockFilter
}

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
