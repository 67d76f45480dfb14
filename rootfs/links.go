package rootfs

import (
	"os"
	"path"
	"strings"
)

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

// LinksTo lists the links that lead from an absolute path to its file, each at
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
		if rest = append(strings.Split(text, "/"), rest...); path.IsAbs(text) {
			current = "/"
		}
	}
	return links
}
