package git

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
)

const (
	// MaxInMemory bounds a file or object that is read whole, and the names in one listing.
	MaxInMemory = 256 << 20
	// MaxEntries bounds the paths in an index or tree, and the objects in a pack or walk.
	MaxEntries = 4 << 20
)

var (
	ErrMalformed = errors.New("it is malformed")
	ErrTooLarge  = errors.New("it holds more than 256 MiB or 4194304 entries")
)

// The modes of an entry in an index or tree.
const (
	ModeFile       = 0o100644
	ModeExecutable = 0o100755
	ModeSymlink    = 0o120000
	ModeSubmodule  = 0o160000
	ModeTree       = 0o040000
)

// The flags of an index entry. The upper half is what gitformat-index(5) calls its extended flags.
const (
	AssumeUnchanged = 0x8000
	SkipWorktree    = 0x4000 << 16
	IntentToAdd     = 0x2000 << 16

	maxNameField = 0xfff
)

// An Entry is a path in an index or tree.
type Entry struct {
	Name string
	// Stage is 0 unless the path has a conflict.
	Stage int
	Mode  int
	ID    ID
	Flags int
	// Stat is what git last saw of the file, less its mode. While that matches, git does not read the file.
	Stat [36]byte
}

func compareEntries(a, b Entry) int { return cmp.Or(strings.Compare(a.Name, b.Name), a.Stage-b.Stage) }

// An Index is what is staged. In a sparse one, an entry may stand for a whole tree.
type Index struct {
	Entries []Entry
	version int
	sparse  bool
}

// ParseIndex reads a whole index. If it is split, readShared must read the other part by its file name.
//
// The host's git will obey this index, so anything that git could refuse or
// read in another way is an error, and the caller withholds the change.
func ParseIndex(content []byte, h Hash, readShared func(name string) ([]byte, error)) (*Index, error) {
	index, link, err := parseFile(content, h)
	if err == nil && link != nil {
		err = index.mergeShared(link, h, readShared)
	}
	if err != nil {
		return nil, err
	}
	return index, index.validate()
}

func cutChecksum(content []byte, h Hash) (body, checksum []byte) {
	end := max(len(content)-int(h), 0)
	return content[:end], content[end:]
}

// parseFile also returns the extension that makes an index a split one.
func parseFile(content []byte, h Hash) (index *Index, link []byte, err error) {
	body, checksum := cutChecksum(content, h)
	// With index.skipHash, git writes zeros.
	intact := ID(checksum).IsZero() || bytes.Equal(checksum, h.sum(body))
	if !intact || len(body) < headerBytes || !bytes.HasPrefix(body, []byte(signature)) {
		return nil, nil, ErrMalformed
	}
	r := newReader(body, h)
	if r.damaged {
		return nil, nil, fmt.Errorf("its version is %d, and only 2 to 4 are known", r.version)
	}
	index = &Index{version: int(r.version)}
	for count, nameBytes := r.remaining, 0; r.next(); {
		nameBytes += len(r.name)
		if count > MaxEntries || nameBytes > MaxInMemory {
			return nil, nil, ErrTooLarge
		}
		index.Entries = append(index.Entries, r.entry())
	}
	for name, data := range r.extensions() {
		content, _ := io.ReadAll(data) // it is in memory
		switch {
		case data.N > 0:
			return nil, nil, ErrMalformed
		case name == linkExtension:
			link = content
		case name == "sdir":
			index.sparse = true
		case !isOptional(name):
			return nil, nil, fmt.Errorf("its extension %q is unknown", name)
		}
	}
	if r.damaged {
		return nil, nil, ErrMalformed
	}
	return index, link, nil
}

func (r *reader) entry() Entry {
	e := Entry{
		Name: string(r.name), ID: r.id(), Mode: int(binary.BigEndian.Uint32(r.raw[modeAt:])),
		Stage: r.flags >> 12 & 3, Flags: r.flags &^ (AssumeUnchanged - 1),
	}
	copy(e.Stat[:], r.raw[:modeAt])
	copy(e.Stat[modeAt:], r.raw[modeEnd:])
	return e
}

// mergeShared lays a split index over its shared part.
func (x *Index) mergeShared(extension []byte, h Hash, readShared func(name string) ([]byte, error)) error {
	link, _ := parseLink(extension, h)
	if link.shared.IsZero() {
		return nil
	}
	content, err := readShared(link.sharedName())
	if err != nil {
		return err
	}
	shared, _, err := parseFile(content, h)
	if err != nil {
		return fmt.Errorf("its shared part: %w", err)
	}
	deleted, deletedOK := link.deleted.all(len(shared.Entries))
	replaced, replacedOK := link.replaced.all(len(shared.Entries))
	if !deletedOK || !replacedOK {
		return ErrMalformed
	}
	// The replacements come first, in order and without names. The rest are additions.
	own := x.Entries
	var kept []Entry
	for i, entry := range shared.Entries {
		if replaced[i] {
			if len(own) == 0 {
				return ErrMalformed
			}
			own[0].Name = entry.Name
			entry, own = own[0], own[1:]
		}
		if !deleted[i] {
			kept = append(kept, entry)
		}
	}
	merged := slices.Concat(own, kept)
	slices.SortStableFunc(merged, compareEntries)
	x.Entries = slices.CompactFunc(merged, func(a, b Entry) bool { return compareEntries(a, b) == 0 })
	return nil
}

func (x *Index) validate() error {
	for i, e := range x.Entries {
		name, isTree := strings.CutSuffix(e.Name, "/")
		known := slices.Contains([]int{ModeFile, ModeExecutable, ModeSymlink, ModeSubmodule}, e.Mode)
		if isTree {
			known = x.sparse && e.Mode == ModeTree
		}
		if !known || !ValidPath(name) || e.Flags&^(AssumeUnchanged|SkipWorktree|IntentToAdd) != 0 || i > 0 && compareEntries(x.Entries[i-1], e) >= 0 {
			return fmt.Errorf("its entry %.200q is malformed", e.Name)
		}
	}
	return nil
}

// ValidPath reports whether git would check a path out: it stays in the tree, and out of .git.
func ValidPath(name string) bool {
	return name != "." && fs.ValidPath(strings.ToValidUTF8(name, "?")) && !strings.Contains("/"+strings.ToLower(name)+"/", "/.git/")
}

// Encode writes the index in one piece, without any optional extension.
func (x *Index) Encode(h Hash) []byte {
	version := x.version
	if slices.ContainsFunc(x.Entries, func(e Entry) bool { return e.Flags>>16 != 0 }) {
		version = max(version, 3)
	}
	order, previous := binary.BigEndian, ""
	out := order.AppendUint32(order.AppendUint32([]byte(signature), uint32(version)), uint32(len(x.Entries)))
	for _, e := range x.Entries {
		start := len(out)
		out = order.AppendUint32(append(out, e.Stat[:modeAt]...), uint32(e.Mode))
		out = append(append(out, e.Stat[modeAt:]...), e.ID...)
		flags := uint16(e.Flags&AssumeUnchanged | e.Stage<<12 | min(len(e.Name), maxNameField))
		if extended := uint16(e.Flags >> 16); extended != 0 {
			out = order.AppendUint16(order.AppendUint16(out, flags|extendedFlag), extended)
		} else {
			out = order.AppendUint16(out, flags)
		}
		if version < 4 {
			out = append(out, e.Name...)
			out = append(out, make([]byte, 8-(len(out)-start)%8)...)
			continue
		}
		common := 0
		for common < min(len(previous), len(e.Name)) && previous[common] == e.Name[common] {
			common++
		}
		out = append(append(appendVarint(out, len(previous)-common), e.Name[common:]...), 0)
		previous = e.Name
	}
	if x.sparse {
		out = append(out, "sdir\x00\x00\x00\x00"...)
	}
	return append(out, h.sum(out)...)
}

func appendVarint(to []byte, value int) []byte {
	encoded := []byte{byte(value & 0x7f)}
	for value >>= 7; value > 0; value >>= 7 {
		value--
		encoded = append([]byte{0x80 | byte(value)}, encoded...)
	}
	return append(to, encoded...)
}
