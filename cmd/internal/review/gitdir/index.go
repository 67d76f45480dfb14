package gitdir

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io/fs"
	"slices"
	"strings"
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

	extendedFlag = 0x4000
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
	// Stat is what git last saw of the file, less its mode. While that holds, git does not read the file.
	Stat [36]byte
}

func compareEntries(a, b Entry) int { return cmp.Or(strings.Compare(a.Name, b.Name), a.Stage-b.Stage) }

// An Index is what is staged. In a sparse one, an entry may stand for a whole tree.
type Index struct {
	Entries []Entry
	version int
	sparse  bool
}

// ReadIndex reads the index of a git folder, with the shared part if it is split. An absent one is empty.
func ReadIndex(files Files, dir string, h Hash) (*Index, error) {
	content, err := ReadFile(files, dir+"/index")
	if content == nil || err != nil {
		return &Index{}, err
	}
	index, link, err := parseIndex(content, h)
	if err == nil && link != nil {
		err = index.mergeShared(files, dir, h, &cursor{rest: link})
	}
	if err == nil {
		err = index.validate()
	}
	return index, about(dir+"/index", err)
}

// parseIndex also returns the extension that makes an index a split one.
func parseIndex(content []byte, h Hash) (index *Index, link []byte, err error) {
	end := max(len(content)-int(h), 0)
	in, checksum := &cursor{rest: content[:end]}, content[end:]
	// With index.skipHash, git writes zeros.
	if string(in.take(4)) != "DIRC" || !ID(checksum).IsZero() && !bytes.Equal(checksum, h.sum(content[:end])) {
		return nil, nil, errMalformed
	}
	index = &Index{version: in.number(4)}
	count, nameBytes, previous := in.number(4), 0, ""
	if index.version < 2 || index.version > 4 {
		return nil, nil, fmt.Errorf("its version is %d, and only 2 to 4 are known", index.version)
	}
	for range count {
		entry := index.parseEntry(in, h, previous)
		nameBytes += len(entry.Name)
		if in.bad {
			return nil, nil, errMalformed
		} else if count > maxEntries || nameBytes > maxInMemory {
			return nil, nil, errTooLarge
		}
		index.Entries, previous = append(index.Entries, entry), entry.Name
	}
	for len(in.rest) > 0 {
		name, data := string(in.take(4)), in.take(in.number(4))
		switch {
		case in.bad:
			return nil, nil, errMalformed
		case name == "link":
			link = data
		case name == "sdir":
			index.sparse = true
		case name[0] < 'A' || name[0] > 'Z': // the others are optional
			return nil, nil, fmt.Errorf("its extension %q is unknown", name)
		}
	}
	return index, link, nil
}

func (x *Index) parseEntry(in *cursor, h Hash, previous string) (e Entry) {
	start := len(in.rest)
	copy(e.Stat[:], in.take(24))
	e.Mode = in.number(4)
	copy(e.Stat[24:], in.take(12))
	e.ID = ID(in.take(int(h)))
	flags := in.number(2)
	e.Stage, e.Flags = flags>>12&3, flags&AssumeUnchanged
	if flags&extendedFlag != 0 {
		e.Flags |= in.number(2) << 16
	}
	if x.version < 4 {
		e.Name = string(in.until(0))
		in.take((len(in.rest) - start) & 7)
	} else if dropped := in.varint(); dropped <= len(previous) {
		e.Name = previous[:len(previous)-dropped] + string(in.until(0))
	} else {
		in.bad = true
	}
	return e
}

// mergeShared lays a split index over its shared part.
func (x *Index) mergeShared(files Files, dir string, h Hash, link *cursor) error {
	id := ID(link.take(int(h)))
	if id.IsZero() {
		return nil
	}
	content, err := ReadFile(files, dir+"/sharedindex."+id.String())
	if err != nil {
		return err
	}
	shared, _, err := parseIndex(content, h)
	if err != nil {
		return about("its shared part", err)
	}
	var deleted, replaced map[int]bool
	if len(link.rest) > 0 {
		deleted, replaced = link.bitmap(len(shared.Entries)), link.bitmap(len(shared.Entries))
	}
	if link.bad || len(replaced) > len(x.Entries) {
		return errMalformed
	}
	// The replacements come first, in order and without names. The rest are additions.
	own, merged := x.Entries, slices.Clone(x.Entries[len(replaced):])
	for i, entry := range shared.Entries {
		if replaced[i] {
			own[0].Name = entry.Name
			entry, own = own[0], own[1:]
		}
		if !deleted[i] {
			merged = append(merged, entry)
		}
	}
	slices.SortStableFunc(merged, compareEntries)
	x.Entries = slices.CompactFunc(merged, func(a, b Entry) bool { return compareEntries(a, b) == 0 })
	return nil
}

// bitmap reads the set bits of an EWAH bitmap, which must all be below limit.
func (c *cursor) bitmap(limit int) map[int]bool {
	c.take(4) // the number of bits
	words := &cursor{rest: c.take(8 * c.number(4))}
	c.take(4) // where the last marker is
	set, at := map[int]bool{}, 0
	add := func(bit int) {
		set[bit] = true
		words.bad = words.bad || bit >= limit
	}
	for len(words.rest) > 0 && !words.bad {
		marker := uint64(words.number(8))
		runEnd := at + 64*int(marker>>1&0xffffffff)
		for ; marker&1 != 0 && at < runEnd && !words.bad; at++ {
			add(at)
		}
		at = runEnd
		for literals := marker >> 33; literals > 0 && !words.bad; literals-- {
			for word, bit := uint64(words.number(8)), at; word != 0; word, bit = word>>1, bit+1 {
				if word&1 != 0 {
					add(bit)
				}
			}
			at += 64
		}
		words.bad = words.bad || at > limit+64
	}
	c.bad = c.bad || words.bad
	return set
}

func (x *Index) validate() error {
	for i, e := range x.Entries {
		name, isTree := strings.CutSuffix(e.Name, "/")
		known := slices.Contains([]int{ModeFile, ModeExecutable, ModeSymlink, ModeSubmodule}, e.Mode)
		if isTree {
			known = x.sparse && e.Mode == ModeTree
		}
		if !known || !validPath(name) || e.Flags&^(AssumeUnchanged|SkipWorktree|IntentToAdd) != 0 || i > 0 && compareEntries(x.Entries[i-1], e) >= 0 {
			return fmt.Errorf("its entry %.200q is malformed", e.Name)
		}
	}
	return nil
}

// validPath reports whether git would check a path out: it stays in the tree, and out of .git.
func validPath(name string) bool {
	return name != "." && fs.ValidPath(strings.ToValidUTF8(name, "?")) && !strings.Contains("/"+strings.ToLower(name)+"/", "/.git/")
}

// Encode writes the index in one piece, without any optional extension.
func (x *Index) Encode(h Hash) []byte {
	version := x.version
	if slices.ContainsFunc(x.Entries, func(e Entry) bool { return e.Flags>>16 != 0 }) {
		version = max(version, 3)
	}
	order, previous := binary.BigEndian, ""
	out := order.AppendUint32(order.AppendUint32([]byte("DIRC"), uint32(version)), uint32(len(x.Entries)))
	for _, e := range x.Entries {
		start := len(out)
		out = order.AppendUint32(append(out, e.Stat[:24]...), uint32(e.Mode))
		out = append(append(out, e.Stat[24:]...), e.ID...)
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
