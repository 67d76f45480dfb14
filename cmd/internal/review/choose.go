package review

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/rootfs"
)

// A choice is the paths that the user named. None means everything.
type choice map[string]bool

// choose finds each word from the working folder or, failing that, as a diff spells it.
func (p *plan) choose(words []string) (choice, error) {
	chosen := choice{}
	for _, word := range words {
		absolute, err := filepath.Abs(word)
		if err != nil {
			return nil, err
		}
		places := []string{path.Join(resolveExisting(path.Dir(absolute)), path.Base(absolute)), resolveExisting(absolute), path.Join(p.Base, word)}
		i := slices.IndexFunc(places, p.changedWithin)
		if i < 0 || word == "" {
			return nil, fmt.Errorf("run %s has no change left at %q; see jailctl diff --stat %[1]s", p.ID, word)
		}
		chosen[places[i]] = true
	}
	return chosen, nil
}

// resolveExisting follows the symlinks in as much of an absolute path as exists.
func resolveExisting(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	return path.Join(resolveExisting(path.Dir(name)), path.Base(name))
}

func (c choice) includes(name string) bool { return len(c) == 0 || c.names(name, "/") }

// names reports whether the user named a path, or a folder above it as far up as top.
func (c choice) names(name, top string) bool {
	for ; !c[name]; name = path.Dir(name) {
		if len(name) <= len(top) {
			return false
		}
	}
	return true
}

// short spells a path as a diff does, where it can.
func (k *Kept) short(name string) string {
	if name == k.Base || !rootfs.Within(name, k.Base) {
		return name
	}
	return strings.TrimPrefix(name[len(k.Base):], "/")
}
