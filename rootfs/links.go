package rootfs

import (
	"os"
	"path"
	"strings"
)

// maxLinks is how many symlinks the kernel follows in one path; see path_resolution(7).
const maxLinks = 40

// LinksTo lists the symlinks that lead from an absolute path to its file, each at
// its resolved place.
func LinksTo(name string) (links []Entry) {
	current, rest := "/", strings.Split(name, "/")
	for len(rest) > 0 && len(links) < maxLinks {
		next := path.Join(current, rest[0])
		rest = rest[1:]
		text, err := os.Readlink(next)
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
