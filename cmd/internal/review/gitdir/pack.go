package gitdir

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"sort"

	"github.com/jail/jail/rootfs/git"
)

// The layout of a pack and its index is in gitformat-pack(5).
const (
	indexMagic  = "\xfftOc\x00\x00\x00\x02"
	namesAt     = int64(len(indexMagic) + 256*4)
	packHeader  = 12
	offsetDelta = 6
	refDelta    = 7

	// maxChain is the longest chain of deltas that git will write.
	maxChain = 4095
	maxCache = 96 << 20
)

type pack struct {
	name        string
	index, data File
	hash        git.Hash
	// fanout counts the objects whose first byte is below each value.
	fanout [257]int
}

// A place is where an object starts in a pack.
type place struct {
	*pack
	offset int64
}

// readAt gives fewer bytes where the file ends or fails, which a cursor then reports.
func readAt(file File, offset int64, size int) *cursor {
	data := make([]byte, size)
	n, _ := file.ReadAt(data, offset)
	return &cursor{rest: data[:n]}
}

func openPackIndex(files Files, name string, h git.Hash) (p *pack, err error) {
	p = &pack{name: name, hash: h}
	if p.index, err = files.Open(name + ".idx"); err != nil {
		return nil, err
	}
	in := readAt(p.index, 0, int(namesAt))
	magic := string(in.take(len(indexMagic)))
	for i := range 256 {
		p.fanout[i+1] = in.number(4)
	}
	if magic != indexMagic || in.bad || !slices.IsSorted(p.fanout[:]) || p.index.Size() < p.column(8)+2*int64(h) {
		p.index.Close()
		return nil, git.ErrMalformed
	}
	return p, nil
}

func (s *Store) addPack(name string) {
	p, err := openPackIndex(s.files, name, s.hash)
	if err != nil {
		return
	}
	if p.data, err = s.files.Open(name + ".pack"); err != nil {
		p.index.Close()
		return
	}
	s.packs = append(s.packs, p)
}

func (p *pack) count() int { return p.fanout[256] }

// column is where a table starts in the index: 0 for checksums, 4 for offsets and 8 for large offsets.
func (p *pack) column(at int) int64 { return namesAt + int64(p.count()*(int(p.hash)+at)) }

func (p *pack) id(i int) git.ID {
	return git.ID(readAt(p.index, namesAt+int64(i*int(p.hash)), int(p.hash)).rest)
}

func (p *pack) offset(i int) int64 {
	const large = 1 << 31
	offset := readAt(p.index, p.column(4)+int64(4*i), 4).number(4)
	if offset >= large {
		offset = readAt(p.index, p.column(8)+int64(8*(offset-large)), 8).number(8)
	}
	return int64(offset)
}

func (p *pack) find(id git.ID) (offset int64, found bool) {
	first, end := p.fanout[id[0]], p.fanout[int(id[0])+1]
	i, found := sort.Find(end-first, func(i int) int { return cmp.Compare(id, p.id(first+i)) })
	if !found {
		return 0, false
	}
	return p.offset(first + i), true
}

func (p *pack) ids() ([]git.ID, error) {
	if p.count() > git.MaxEntries {
		return nil, git.ErrTooLarge
	}
	ids := make([]git.ID, p.count())
	in := readAt(p.index, namesAt, len(ids)*int(p.hash))
	for i := range ids {
		ids[i] = git.ID(in.take(int(p.hash)))
		if in.bad || i > 0 && ids[i-1] >= ids[i] || i < p.fanout[ids[i][0]] || i >= p.fanout[int(ids[i][0])+1] {
			return nil, git.ErrMalformed
		}
	}
	return ids, nil
}

// PackedIDs lists the objects of a pack, which is named without its extension.
func PackedIDs(files Files, name string, h git.Hash) ([]git.ID, error) {
	p, err := openPackIndex(files, name, h)
	if err != nil {
		return nil, err
	}
	defer p.index.Close()
	return p.ids()
}

// startPacked leaves the inflater at an object's content or, if it has a base, at its delta.
func (s *Store) startPacked(at place) (kind string, size int64, base *place, err error) {
	if at.offset < packHeader {
		return "", 0, nil, git.ErrMalformed
	}
	in := readAt(at.data, at.offset, 16+int(s.hash))
	read, next := len(in.rest), in.number(1)
	number, size := next>>4&7, int64(next&15)
	for shift := 4; next >= 0x80 && shift < 53; shift += 7 {
		next = in.number(1)
		size |= int64(next&0x7f) << shift
	}
	switch {
	case number == offsetDelta:
		base = &place{at.pack, at.offset - int64(in.varint())}
	case number == refDelta:
		base = &place{pack: at.pack}
		if id := git.ID(in.take(int(s.hash))); !in.bad {
			base.offset, _ = at.find(id) // 0 is refused in its turn
		}
	case number < len(kinds):
		kind = kinds[number]
	}
	if in.bad || next >= 0x80 || kind == "" && base == nil {
		return "", 0, nil, git.ErrMalformed
	}
	return kind, size, base, s.startInflating(at.data, at.offset+int64(read-len(in.rest)))
}

func (s *Store) readPacked(at place, depth int) (o object, err error) {
	if o, found := s.cache[at]; found {
		return o, nil
	} else if depth > maxChain {
		return o, git.ErrMalformed
	}
	kind, size, base, err := s.startPacked(at)
	if err != nil {
		return o, err
	}
	if base == nil {
		o.kind = kind
		o.content, err = s.inflateAll(size)
	} else if o, err = s.readPacked(*base, depth+1); err == nil {
		o.content, err = s.patch(o.content, at)
	}
	if err != nil {
		return o, err
	}
	s.cached += cap(o.content)
	if s.cached > maxCache {
		clear(s.cache)
		s.cached = cap(o.content)
	}
	s.cache[at] = o
	return o, nil
}

// patch applies the delta at a place. It is inflated only now, so that a chain holds one at a time.
func (s *Store) patch(base []byte, at place) ([]byte, error) {
	_, size, _, err := s.startPacked(at)
	if err != nil {
		return nil, err
	}
	delta, err := s.inflateAll(size)
	if err != nil {
		return nil, err
	}
	in := bytes.NewBuffer(delta)
	baseSize, baseErr := binary.ReadUvarint(in)
	resultSize, err := binary.ReadUvarint(in)
	if baseErr != nil || err != nil || baseSize != uint64(len(base)) {
		return nil, git.ErrMalformed
	} else if resultSize > git.MaxInMemory {
		return nil, git.ErrTooLarge
	} else if err := s.spend(int64(resultSize)); err != nil {
		return nil, err
	}
	result := make([]byte, 0, resultSize)
	for steps := (&cursor{rest: in.Bytes()}); len(steps.rest) > 0; {
		piece := steps.deltaStep(base)
		if steps.bad || len(piece) == 0 || len(piece) > cap(result)-len(result) {
			return nil, git.ErrMalformed
		}
		result = append(result, piece...)
	}
	if len(result) != cap(result) {
		return nil, git.ErrMalformed
	}
	return result, nil
}

// deltaStep returns the next piece of a delta's result: bytes of its own, or a range of the base.
func (c *cursor) deltaStep(base []byte) []byte {
	op := c.number(1)
	if op < 0x80 {
		return c.take(op)
	}
	fields := 0 // four bytes of offset and three of size, each present if op has its bit
	for i := range 7 {
		if op>>i&1 != 0 {
			fields |= c.number(1) << (8 * i)
		}
	}
	offset, size := fields&0xffffffff, cmp.Or(fields>>32, 0x10000)
	if offset+size > len(base) {
		return nil
	}
	return base[offset : offset+size]
}

// VerifyPack checks that a pack holds just what its index says, and lists that.
// Git believes the index, and prefers the newest pack that claims an object.
func (s *Store) VerifyPack(name string) ([]git.ID, error) {
	i := slices.IndexFunc(s.packs, func(p *pack) bool { return p.name == name })
	if i < 0 {
		return nil, errors.New("the pack or its index is missing or malformed")
	}
	p := s.packs[i]
	ids, err := p.ids()
	if err != nil {
		return nil, err
	} else if !p.sealed() {
		return nil, errors.New("its checksum is wrong")
	}
	// In the pack's own order, a delta's base is usually still in the cache.
	offsets, order := make([]int64, len(ids)), make([]int, len(ids))
	for i := range ids {
		offsets[i], order[i] = p.offset(i), i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(offsets[a], offsets[b]) })
	for n, i := range order {
		end := p.data.Size() - int64(s.hash)
		if n+1 < len(order) {
			end = offsets[order[n+1]]
		}
		if err := s.verifyPacked(place{p, offsets[i]}, ids[i]); err != nil {
			return nil, about("object "+ids[i].Short(), err)
		}
		crc := crc32.NewIEEE()
		_, err := io.Copy(crc, io.LimitReader(io.NewSectionReader(p.data, offsets[i], p.data.Size()), end-offsets[i]))
		if err != nil || int(crc.Sum32()) != readAt(p.index, p.column(0)+int64(4*i), 4).number(4) {
			return nil, about("object "+ids[i].Short(), git.ErrMalformed)
		}
	}
	return ids, nil
}

func (s *Store) verifyPacked(at place, id git.ID) error {
	kind, size, base, err := s.startPacked(at)
	if err != nil {
		return err
	} else if base == nil && size > maxCache/4 {
		return s.verifyStream(kind, size, id)
	}
	o, err := s.readPacked(at, 0)
	if err == nil && s.hash.NameOf(o.kind, o.content) != id {
		return errMisnamed
	}
	return err
}

// sealed reports whether a pack and its index are whole, and belong together. Git ignores them otherwise.
func (p *pack) sealed() bool {
	size := int64(p.hash)
	for _, file := range []File{p.data, p.index} {
		sum, end := p.hash.New(), max(file.Size()-size, 0)
		if _, err := io.Copy(sum, io.NewSectionReader(file, 0, end)); err != nil || !bytes.Equal(sum.Sum(nil), readAt(file, end, int(size)).rest) {
			return false
		}
	}
	// After the tables come a large offset for all but one object at most, and two checksums.
	spare := p.index.Size() - p.column(8) - 2*size
	header := readAt(p.data, 0, packHeader)
	return string(header.take(8)) == "PACK\x00\x00\x00\x02" && header.number(4) == p.count() && spare <= int64(8*max(p.count()-1, 0)) &&
		bytes.Equal(readAt(p.data, p.data.Size()-size, int(size)).rest, readAt(p.index, p.index.Size()-2*size, int(size)).rest)
}
