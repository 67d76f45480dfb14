package git

import (
	"io"
	"slices"
)

// maxLinkBytes holds two bitmaps for the largest index that is read.
const maxLinkBytes = 4 << 20

// Tracked returns the IDs of those paths that an index has.
//
// It runs before a program starts, so it streams the index and verifies no
// checksum. Of a damaged index it returns what came before the damage. That is
// safe for a caller who hides each path that is missing, and checks each ID with [ID.IsBlob].
//
// openShared opens the shared part of a split index by its file name, or returns
// nil. Where the repository has none, pass nil for it: entries are sorted, so
// Tracked then reads no further than it must.
func Tracked(index io.Reader, h Hash, paths []string, openShared func(name string) io.Reader) map[string]ID {
	paths = slices.Sorted(slices.Values(paths))
	tracked := map[string]ID{}
	own := newStreamReader(index, h)
	var replacements []ID
	for rest := paths; (len(rest) > 0 || openShared != nil) && own.next(); {
		if len(own.name) == 0 {
			replacements = append(replacements, own.id())
		} else if own.seek(&rest) {
			tracked[rest[0]] = own.id()
		}
	}
	if openShared == nil {
		return tracked
	}
	for name, data := range own.extensions() {
		if name != linkExtension {
			continue
		}
		content, _ := io.ReadAll(io.LimitReader(data, maxLinkBytes))
		if split, ok := parseLink(content, h); ok && data.N == 0 {
			split.addShared(tracked, newStreamReader(openShared(split.sharedName()), h), paths, replacements)
		}
		break
	}
	return tracked
}

// seek drops the sorted paths that come before the current entry, and reports whether the next is its own.
func (r *reader) seek(paths *[]string) bool {
	for len(*paths) > 0 && (*paths)[0] < string(r.name) {
		*paths = (*paths)[1:]
	}
	return len(*paths) > 0 && (*paths)[0] == string(r.name)
}

// addShared adds the sorted paths that only the shared part has. replacements
// are the IDs of the split index's nameless entries, in order.
func (l link) addShared(tracked map[string]ID, shared *reader, paths []string, replacements []ID) {
	for used := 0; len(paths) > 0 && shared.next(); {
		deleted, replaced := l.deleted.next(), l.replaced.next()
		if replaced {
			used++
		}
		switch {
		case !shared.seek(&paths), deleted, tracked[paths[0]] != "":
		case !replaced:
			tracked[paths[0]] = shared.id()
		case used <= len(replacements):
			tracked[paths[0]] = replacements[used-1]
		}
	}
}
