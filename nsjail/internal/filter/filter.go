// Package filter turns a user's seccomp profile into a program, through jailctl and a cache.
package filter

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/sandbox"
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

// Open implements [sandbox.Attachment].
func (p *Profile) Open(*sandbox.Handles, *sandbox.Recorder) error {
	if p.uncached != nil {
		p.uncached.store(p.Program)
	}
	return nil
}

// Finish implements [sandbox.Attachment].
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
