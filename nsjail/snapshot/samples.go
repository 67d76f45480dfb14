package snapshot

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/workspace"
)

// A start must cost the same whatever a snapshot's size, so it checks only so many names, and so much of each file.
const (
	maxSamples  = 48
	sampleBytes = 4096
)

// A Sample is a name in a snapshot's folder, chosen at random when it was saved.
type Sample struct {
	Path workspace.Text `json:"path"`
	// Mode has the type and permissions, as in stat(2).
	Mode uint32 `json:"mode"`
	// Size and CRC32, which is of the first bytes, are for a regular file.
	Size  int64  `json:"size,omitempty"`
	CRC32 uint32 `json:"crc32,omitempty"`
}

// sample follows no symlink, since a program chose the names.
func sample(dir *os.File, name workspace.Text) (s Sample, err error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(int(dir.Fd()), string(name), how)
	if err != nil {
		return s, err
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	unix.Close(fd)
	if s = (Sample{Path: name, Mode: stat.Mode}); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return s, err
	}
	how.Flags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC
	if fd, err = unix.Openat2(int(dir.Fd()), string(name), how); err != nil {
		return s, err
	}
	defer unix.Close(fd)
	var head [sampleBytes]byte
	n, err := unix.Read(fd, head[:])
	s.Size, s.CRC32 = stat.Size, crc32.ChecksumIEEE(head[:max(n, 0)])
	return s, err
}

// survey measures a draft's layers and takes its samples.
func (info *Info) survey(top string) error {
	dir, err := os.Open(top)
	if err != nil {
		return err
	}
	defer dir.Close()
	used := workspace.Measure(dir, workspace.Usage{Bytes: math.MaxInt64, Names: math.MaxInt64})
	info.SizeBytes, info.Files = used.Bytes, used.Names
	var chosen []string
	seen := 0
	for _, layer := range []string{RootLayer, TreesDir} {
		_ = filepath.WalkDir(filepath.Join(top, layer), func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return nil
			}
			// A walk of the snapshot opens up what its owner cannot read for a moment, which would look like damage.
			if found, err := entry.Info(); err != nil || entry.IsDir() && found.Mode()&0o500 != 0o500 {
				return fs.SkipDir
			} else if found.Mode()&0o400 == 0 {
				return nil
			}
			name = strings.TrimPrefix(name, top+"/")
			if seen++; len(chosen) < maxSamples {
				chosen = append(chosen, name)
			} else if i := rand.IntN(seen); i < maxSamples { // reservoir sampling
				chosen[i] = name
			}
			return nil
		})
	}
	for _, name := range chosen {
		s, err := sample(dir, workspace.Text(name))
		if err != nil {
			return workspace.PathError("read back", name, err)
		}
		info.Samples = append(info.Samples, s)
	}
	return nil
}

func (s *Snapshot) checkSamples() error {
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	for _, was := range s.Samples {
		if is, err := sample(dir, was.Path); err != nil {
			return workspace.PathError("read", string(was.Path), err)
		} else if is != was {
			return errors.New(string(was.Path) + " has been altered")
		}
	}
	return nil
}
