package review

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"path"
	"slices"

	"github.com/jail/jail/rootfs/workspace"
)

const (
	// minSimilarity is git's default, in percent.
	minSimilarity = 50
	// These bound the search for files that were both renamed and edited: the pairs, each file, and all of them.
	maxRenamePairs = 10_000
	maxRenameFile  = 1 << 20
	maxRenameBytes = 16 << 20
)

// A rename pairs a deleted file with an added one. It changes only how a diff shows them.
type rename struct {
	from, to   *change
	similarity int
}

// findRenames returns each rename under both of its changes.
func (p *plan) findRenames(candidates []*change) map[*change]*rename {
	var deleted, added []*change
	for _, c := range candidates {
		switch {
		case c.Stale:
		case c.New == nil && c.Old.Is(workspace.File) && c.Old.Size > 0 && c.Old.At != nil:
			deleted = append(deleted, c)
		case c.Old == nil && c.New.Is(workspace.File) && c.New.Size > 0:
			added = append(added, c)
		}
	}
	renames := map[*change]*rename{}
	pair := func(r rename) {
		if renames[r.from] == nil && renames[r.to] == nil {
			renames[r.from], renames[r.to] = &r, &r
		}
	}
	// Of several files that are alike, one that keeps its name is the likeliest.
	for _, nameOf := range []func(string) string{path.Base, func(string) string { return "" }} {
		alike := map[string][]*change{}
		for _, from := range deleted {
			if key := from.Old.SHA256 + nameOf(from.path); renames[from] == nil {
				alike[key] = append(alike[key], from)
			}
		}
		for _, to := range added {
			if key := to.New.SHA256 + nameOf(to.path); renames[to] == nil && len(alike[key]) > 0 {
				pair(rename{alike[key][0], to, 100})
				alike[key] = alike[key][1:]
			}
		}
	}
	unfit := func(c *change) bool { return renames[c] != nil || cmp.Or(c.Old, c.New).Size > maxRenameFile }
	for _, r := range p.similar(slices.DeleteFunc(deleted, unfit), slices.DeleteFunc(added, unfit)) {
		pair(r)
	}
	return renames
}

// similar lists the pairs of text files that share most of their bytes in whole lines, the likest first.
func (p *plan) similar(deleted, added []*change) (found []rename) {
	var total int64
	for _, c := range slices.Concat(deleted, added) {
		total += cmp.Or(c.Old, c.New).Size
	}
	if pairs := len(deleted) * len(added); pairs == 0 || pairs > maxRenamePairs || total > maxRenameBytes {
		return nil
	}
	seed, lines := maphash.MakeSeed(), map[*change]map[uint64]int64{}
	for _, c := range slices.Concat(deleted, added) {
		var text bytes.Buffer
		if p.copyNode(&text, c, cmp.Or(c.Old, c.New)) == nil && bytes.IndexByte(text.Bytes(), 0) < 0 { // the diff reports a failure
			lines[c] = map[uint64]int64{}
			for line := range bytes.Lines(text.Bytes()) {
				lines[c][maphash.Bytes(seed, line)] += int64(len(line))
			}
		}
	}
	for _, from := range deleted {
		for _, to := range added {
			larger := max(from.Old.Size, to.New.Size)
			if min(from.Old.Size, to.New.Size)*100 < larger*minSimilarity {
				continue
			}
			var shared int64
			for line, size := range lines[from] {
				shared += min(size, lines[to][line])
			}
			if similarity := int(shared * 100 / larger); similarity >= minSimilarity {
				found = append(found, rename{from, to, min(similarity, 99)})
			}
		}
	}
	slices.SortStableFunc(found, func(a, b rename) int { return b.similarity - a.similarity })
	return found
}

// renamed makes one File of a rename, given that of its new path.
func (p *plan) renamed(r *rename, added *File) (*File, error) {
	deleted, _, err := p.compare(r.from)
	if err != nil {
		return nil, err
	}
	deleted.RenamedTo, added.RenamedFrom = added.Name, deleted.Name
	file := &File{
		Path: added.Path, Name: added.Name, Kind: "renamed", RenamedFrom: deleted.Name, Halves: []*File{deleted, added},
		similarity: r.similarity, sections: []section{{before: p.side(r.from, r.from.Old), after: p.side(r.to, r.to.New)}},
	}
	return file, file.compareLines(&file.sections[0])
}
