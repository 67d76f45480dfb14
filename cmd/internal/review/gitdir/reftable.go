package gitdir

import (
	"bytes"
	"compress/zlib"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/jail/jail/rootfs/git"
)

// ReadReftable reads the refs that are kept in reftables. The format is in
// git's Documentation/technical/reftable.
func ReadReftable(files Files, dir string, h git.Hash) (Refs, error) {
	s := &stack{hash: h, Refs: newRefs(), logs: map[string]LogEntry{}}
	names, err := ReadFile(files, dir+"/reftable/tables.list")
	if err != nil {
		return s.Refs, err
	}
	// A later table overrides an earlier one.
	for name := range strings.Lines(string(names)) {
		if strings.ContainsAny(name, "/\x00") {
			return s.Refs, about(dir+"/reftable/tables.list", git.ErrMalformed)
		}
		name = dir + "/reftable/" + strings.TrimSuffix(name, "\n")
		table, err := ReadFile(files, name)
		if err != nil {
			return s.Refs, err
		} else if table == nil {
			return s.Refs, about(name, fs.ErrNotExist)
		}
		if err := s.parseTable(table); err != nil {
			return s.Refs, about(name, err)
		}
	}
	// A key is the ref's name, a zero byte, and a number that falls with time.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(s.logs))) {
		name, _, _ := strings.Cut(key, "\x00")
		s.Logs[name] = append(s.Logs[name], s.logs[key])
	}
	return s.Refs, nil
}

// A stack is the tables read so far.
type stack struct {
	Refs
	hash git.Hash
	logs map[string]LogEntry
	// spent is the bytes of tables, inflated blocks and keys.
	spent int
}

// The kinds of block, in the order of their sections. Each section may end in index blocks.
const (
	sectionKinds = "rog"
	refBlock     = 'r'
	objectBlock  = 'o'
	logBlock     = 'g'
	indexBlock   = 'i'
)

// A section is the blocks of one kind, and then those of its index.
type section struct {
	blocks []blockEnd
	// indexed is how many of the blocks the index has named, which it must do in order.
	indexed int
	lastKey string
}

type blockEnd struct {
	at  int
	key string
}

// rootOfIndex is where the footer must say that a search starts.
func (s *section) rootOfIndex() int {
	if s.indexed == 0 || s.indexed == len(s.blocks) {
		return 0
	}
	return s.blocks[s.indexed].at
}

// parseTable reads every record in turn. Git instead seeks, by the footer, the
// indexes and each block's restart points, so those must lead to the same records.
func (s *stack) parseTable(table []byte) error {
	header := &cursor{rest: table}
	magic, version, blockSize := string(header.take(4)), header.number(1), header.number(3)
	headerSize := 20 + 4*version
	end := len(table) - headerSize - 44
	if magic != "REFT" || version < 1 || version > 2 || end < headerSize {
		return git.ErrMalformed
	}
	s.spent += len(table)
	var sections [len(sectionKinds)]section
	current, inIndex := 0, false
	for at, skip := 0, headerSize; at+skip < end; skip = 0 {
		kind := table[at+skip]
		next := strings.IndexByte(sectionKinds, kind)
		switch {
		case kind == indexBlock:
			inIndex = true
		case next > current:
			current, inIndex = next, false
		case next < current || inIndex:
			return git.ErrMalformed
		}
		block, stored := cutBlock(table[at:end], skip, blockSize)
		if block == nil {
			return git.ErrMalformed
		} else if kind == logBlock {
			s.spent += len(block)
		}
		if err := s.parseBlock(block, skip, at, &sections[current]); err != nil {
			return err
		}
		at += stored
	}

	refs, logs, logsAt := &sections[0], &sections[2], 0
	if len(logs.blocks) > 0 {
		logsAt = logs.blocks[0].at
	}
	footer := &cursor{rest: table[end:]}
	sound := bytes.Equal(footer.take(headerSize), table[:headerSize]) && footer.number(8) == refs.rootOfIndex()
	footer.take(16) // object blocks only speed up the search for refs by their value
	if !sound || footer.number(8) != logsAt || footer.number(8) != logs.rootOfIndex() || footer.number(4) != int(crc32.ChecksumIEEE(table[end:len(table)-4])) {
		return git.ErrMalformed
	}
	return nil
}

// cutBlock returns the block that data starts with, inflated, and the bytes that it
// takes there. The first block counts the table's header, of skip bytes, as its own.
func cutBlock(data []byte, skip, blockSize int) (block []byte, stored int) {
	in := &cursor{rest: data[skip:]}
	kind, size := in.number(1), in.number(3)
	switch {
	case size < skip+6 || in.bad:
		return nil, 0
	case kind == logBlock:
		deflated := bytes.NewReader(in.rest)
		inflater, err := zlib.NewReader(deflated)
		if err != nil {
			return nil, 0
		}
		body, err := io.ReadAll(io.LimitReader(inflater, int64(size)))
		if err != nil || skip+4+len(body) != size {
			return nil, 0
		}
		return slices.Concat(data[:skip+4], body), len(data) - deflated.Len()
	case size > len(data):
		return nil, 0
	case size < blockSize && size < len(data) && data[size] == 0:
		return data[:size], blockSize // padded
	case size < len(data) && size > blockSize && blockSize != 0:
		return nil, 0 // git would look for the next block inside this one
	}
	return data[:size], size
}

func (s *stack) parseBlock(block []byte, skip, at int, section *section) error {
	kind := block[skip]
	count := (&cursor{rest: block[len(block)-2:]}).number(2)
	end := len(block) - 2 - 3*count
	if count == 0 || end <= skip+4 {
		return git.ErrMalformed
	}
	in, restarts := &cursor{rest: block[skip+4 : end]}, &cursor{rest: block[end : len(block)-2]}
	restart, key := restarts.number(3), ""
	for len(in.rest) > 0 {
		if end-len(in.rest) == restart {
			restart, key = restarts.number(3), ""
		}
		prefix, suffixAndType := in.varint(), in.varint()
		if prefix > len(key) {
			return git.ErrMalformed
		}
		key = key[:prefix] + string(in.take(suffixAndType>>3))
		s.spent += len(key)
		if s.spent > git.MaxInMemory {
			return git.ErrTooLarge
		}
		if kind == indexBlock {
			if section.indexed == len(section.blocks) || section.blocks[section.indexed] != (blockEnd{in.varint(), key}) {
				return git.ErrMalformed
			}
			section.indexed++
			continue
		}
		if key <= section.lastKey {
			return git.ErrMalformed
		}
		section.lastKey = key
		s.parseValue(in, kind, key, suffixAndType&7)
	}
	// Reading past the last restart point shows that each was the start of a record.
	if in.bad || !restarts.bad {
		return git.ErrMalformed
	}
	section.blocks = append(section.blocks, blockEnd{at, key})
	return nil
}

func (s *stack) parseValue(in *cursor, kind byte, key string, valueType int) {
	id := func() git.ID { return git.ID(in.take(int(s.hash))) }
	text := func() string { return string(in.take(in.varint())) }
	if kind == refBlock {
		in.varint() // when it was updated
	}
	switch {
	case kind == refBlock && valueType == 0:
		delete(s.Values, key)
	case kind == refBlock && valueType == 1:
		s.Values[key] = Ref{ID: id()}
	case kind == refBlock && valueType == 2:
		s.Values[key] = Ref{ID: id(), Peeled: id()}
	case kind == refBlock && valueType == 3:
		s.Values[key] = Ref{Target: text()}
	case kind == logBlock && valueType == 0:
		delete(s.logs, key)
	case kind == logBlock && valueType == 1:
		entry := LogEntry{Old: id(), New: id(), Rest: text() + " " + text()}
		in.varint() // the time
		in.take(2)  // its zone
		entry.Rest += " " + text()
		s.logs[key] = entry
	case kind == objectBlock:
		positions := valueType
		if positions == 0 {
			positions = in.varint()
		}
		for ; positions > 0 && !in.bad; positions-- {
			in.varint()
		}
	default:
		in.bad = true
	}
}
