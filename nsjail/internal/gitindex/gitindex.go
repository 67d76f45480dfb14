// Package gitindex is package git's reading of an index, with plain types.
package gitindex

import (
	"io"

	"github.com/jail/jail/rootfs/git"
)

// These are package git's.
const (
	SHA1         = int(git.SHA1)
	SHA256       = int(git.SHA256)
	SharedPrefix = git.SharedPrefix
)

// Tracked is [git.Tracked].
func Tracked(index io.Reader, hashBytes int, paths []string, openShared func(name string) io.Reader) map[string]string {
	tracked := map[string]string{}
	for name, id := range git.Tracked(index, git.Hash(hashBytes), paths, openShared) {
		tracked[name] = string(id)
	}
	return tracked
}

// Holds is [git.ID.IsBlob].
func Holds(object string, content []byte) bool { return git.ID(object).IsBlob(content) }
