// Package treerecord remembers the host folders that a sandboxed program could
// change, and what was found in them before it did.
//
// Each folder has one file. Its name holds a short hash of each name in the
// folder's path, so the records at and beneath a folder share a prefix.
package treerecord

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

const (
	version = 1
	// MaxRecords bounds the folders that are remembered.
	MaxRecords     = 2048
	maxRecordBytes = 16 << 20
	// maxNamesHashed keeps a record's name within NAME_MAX.
	maxNamesHashed = 48
	temporaryName  = "new"
)

type Kind string

const (
	// SecretFile and SecretFolder were hidden as credentials. Text is the symlink that led there, if one did.
	SecretFile   Kind = "file"
	SecretFolder Kind = "folder"
	// Named is what the --hide in Text reached through a symlink.
	Named Kind = "named"
	// GitFolder had its hooks protected and its logins filtered.
	GitFolder Kind = "git"
	// GitConfig and GitText had logins in them.
	GitConfig Kind = "git-config"
	GitText   Kind = "git-text"
	// Original had the content Text before any program could change the folder. It is a
	// symlink, or a file that names an interpreter, a version or a git folder.
	Original Kind = "original"
)

// A Fact is about one resolved host path.
type Fact struct {
	Kind Kind           `json:"kind"`
	Path workspace.Text `json:"path"`
	Text workspace.Text `json:"text,omitempty"`
}

func NewFact(kind Kind, path, text string) Fact {
	return Fact{kind, workspace.Text(path), workspace.Text(text)}
}

// A Record says that a program could change Top, which is a resolved path.
type Record struct {
	Version int            `json:"version"`
	Top     workspace.Text `json:"top"`
	Facts   []Fact         `json:"facts"`
}

// A Store is the folder of records, which need not exist.
type Store string

// File is where the record of a folder is, or would be.
func (s Store) File(top string) string {
	hash := fnv.New64a()
	hash.Write([]byte(top))
	return fmt.Sprintf("%s/%s-%016x", s, prefixOf(top), hash.Sum64())
}

func prefixOf(top string) string {
	var prefix []byte
	for name := range strings.FieldsFuncSeq(top, func(c rune) bool { return c == '/' }) {
		hash := fnv.New32a()
		hash.Write([]byte(name))
		prefix = fmt.Appendf(prefix, "%04x", uint16(hash.Sum32()))
	}
	return string(prefix[:min(len(prefix), 4*maxNamesHashed)])
}

// At returns the record of a folder, or nil if it has none.
func (s Store) At(top string) (*Record, error) { return read(s.File(top)) }

func (s Store) Beneath(top string) (records []*Record, err error) {
	names, err := s.names()
	prefix, own := prefixOf(top), path.Base(s.File(top))
	for _, name := range names {
		if !strings.HasPrefix(name, prefix) || name == own {
			continue
		}
		record, err := read(path.Join(string(s), name))
		if err != nil {
			return nil, err
		} else if record != nil && rootfs.Within(string(record.Top), top) {
			records = append(records, record)
		}
	}
	return records, err
}

func (s Store) names() ([]string, error) {
	dir, err := os.Open(string(s))
	if absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	return slices.DeleteFunc(names, func(name string) bool { return name == temporaryName }), err
}

func absent(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

func read(name string) (*Record, error) {
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxRecordBytes))
	if err != nil || len(data) == 0 { // see write for the empty file
		return nil, err
	}
	var record Record
	err = json.Unmarshal(data, &record)
	if record.Version > version {
		return nil, fmt.Errorf("%s is from a later release of jail; use that release, or remove the file", name)
	} else if err != nil || record.Version < 1 || !path.IsAbs(string(record.Top)) {
		return nil, fmt.Errorf("%s is damaged; remove it", name)
	}
	return &record, nil
}

// Add makes a folder's record or adds to it, in a store that exists. Original
// facts count only when the record is made, since later a program may have
// written them. It returns how many other folders it had to forget.
func (s Store) Add(top string, facts []Fact) (forgotten int, err error) {
	dir, err := workspace.Lock(string(s), unix.LOCK_EX)
	if err != nil {
		return 0, err
	}
	defer workspace.Unlock(dir)
	record, err := s.At(top)
	switch {
	case err != nil:
		return 0, err
	case record == nil:
		if forgotten, err = s.evict(); err != nil {
			return forgotten, err
		}
	default:
		// An original outlives its file, which a checkout may bring back.
		kept := slices.DeleteFunc(record.Facts, func(fact Fact) bool { return fact.Kind != Original && gone(fact.Path) })
		facts = append(slices.DeleteFunc(slices.Clone(facts), func(fact Fact) bool { return fact.Kind == Original }), kept...)
	}
	facts = slices.Compact(slices.SortedFunc(slices.Values(facts), func(a, b Fact) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Text, b.Text))
	}))
	return forgotten, s.write(Record{version, workspace.Text(top), facts})
}

func gone(name workspace.Text) bool {
	_, err := os.Lstat(string(name))
	return absent(err)
}

// write replaces a record whole, so readers need no lock. One with no facts is
// not flushed, to spare a run with a new --out folder the wait; a power cut may leave it empty.
func (s Store) write(record Record) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	} else if len(data) > maxRecordBytes {
		return fmt.Errorf("the record would pass %d MiB", maxRecordBytes>>20)
	}
	return workspace.ReplaceFile(s.File(string(record.Top)), path.Join(string(s), temporaryName), len(record.Facts) > 0, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// evict empties a quarter of a full store. First go the records of folders
// that no longer exist, which is no loss, then those with the fewest facts, oldest first.
func (s Store) evict() (forgotten int, err error) {
	names, err := s.names()
	if err != nil || len(names) < MaxRecords {
		return 0, err
	}
	type candidate struct {
		file    string
		facts   int
		written int64
	}
	var live []candidate
	for _, name := range names {
		file := path.Join(string(s), name)
		record, err := read(file)
		info, statErr := os.Lstat(file)
		switch {
		case err != nil, statErr != nil: // it may be a later release's
		case record != nil && !gone(record.Top):
			live = append(live, candidate{file, len(record.Facts), info.ModTime().UnixNano()})
		default:
			if err := os.Remove(file); err != nil {
				return 0, err
			}
		}
	}
	slices.SortFunc(live, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.facts, b.facts), cmp.Compare(a.written, b.written))
	})
	for ; forgotten < len(live)-MaxRecords*3/4; forgotten++ {
		if err := os.Remove(live[forgotten].file); err != nil {
			return forgotten, err
		}
	}
	return forgotten, nil
}
