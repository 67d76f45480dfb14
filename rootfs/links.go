package rootfs

import (
	"os"
	"path"
	"strings"
)

// maxLinks is how many symlinks the kernel follows in one path; see path_resolution(7).
const maxLinks = 40

// Follow walks an absolute path as the kernel does, so a .. after a symlink leads to
// the parent of its target. It returns the symlinks on the way, the first name that
// is missing, if any, and where the path ends. Each is at its resolved place.
func Follow(name string) (links []Entry, missing, end string) {
	current, rest := "/", strings.Split(name, "/")
	for len(rest) > 0 && len(links) < maxLinks {
		next := path.Join(current, rest[0])
		rest = rest[1:]
		text, err := os.Readlink(next)
		if missing == "" && os.IsNotExist(err) {
			missing = next
		}
		if err != nil {
			current = next
			continue
		}
		links = append(links, Entry{Kind: Link, Path: next, Text: text})
		rest = append(strings.Split(text, "/"), rest...)
		if path.IsAbs(text) {
			current = "/"
		}
	}
	return links, missing, path.Join(current, path.Join(rest...))
}

// LinksTo lists the symlinks that lead from an absolute path to its file.
func LinksTo(name string) []Entry {
	links, _, _ := Follow(name)
	return links
}

// PlantedLink returns the first symlink on the way to an absolute path that a sandboxed
// program could make or change, as plantable judges, or "". Such a one may redirect the caller.
func PlantedLink(name string, plantable func(link Entry) bool) string {
	for _, link := range LinksTo(name) {
		if plantable(link) {
			return link.Path
		}
	}
	return ""
}
