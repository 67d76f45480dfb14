package workspace

import (
	"bytes"
	"strings"

	"github.com/jail/jail/rootfs/git"
)

// maxIndex bounds the git index files that are compared by meaning.
const maxIndex = 64 << 20

// isIndex reports whether a host path looks like a git index.
func isIndex(path string) bool {
	return strings.HasSuffix(path, "/index") && strings.Contains(path, ".git/")
}

// onlyRefreshed reports whether a change to a git index is to its caches alone.
func onlyRefreshed(before *Node, host, now *entry) bool {
	if host == nil || host.kind() != File || max(host.stat.Size, now.stat.Size) > maxIndex {
		return false
	}
	var was, is bytes.Buffer
	sum, _, _ := host.copyTo(&was)
	_, _, _ = now.copyTo(&is) // part of an index is malformed
	return (before.SHA256 == "" || before.SHA256 == sum) && git.SameIndex(was.Bytes(), is.Bytes())
}
