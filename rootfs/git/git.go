// Package git reads git's index and pointer files without running git, which
// would obey the repository's config and hooks. A sandboxed program may have
// written what it reads, so every size is bounded.
//
// The index has one parser and three uses, which differ in what they do about
// damage because each must fail to its own safe side: [Tracked], [Staged] and
// [ParseIndex].
//
// It is not an API, and may change in any release. Use package nsjail.
package git

import "strings"

// Controls are the names in a git folder that decide what git executes: its
// hooks, its two config files, and the pointer that replaces both with another
// folder's. See gitrepository-layout(5).
var Controls = []string{"hooks", "config", "config.worktree", "commondir"}

// ParsePointer returns the path in the text of a commondir or gitdir file, or "".
// It accepts more white space than git does. That suits a caller who will guard
// the path, where a miss costs more than a false match.
func ParsePointer(text string) string { return ExactPointer(strings.TrimSpace(text)) }

// ParseDotGit is [ParsePointer] for a .git file.
func ParseDotGit(text string) string {
	if path, found := strings.CutPrefix(text, "gitdir:"); found {
		return ParsePointer(path)
	}
	return ""
}

// ExactPointer returns the line in a pointer file as git reads it, or "" if it
// can be no path. It is for a caller who will share the path with a program, and
// so must not find one where git would find another.
func ExactPointer(text string) string {
	if strings.Contains(text, "\x00") {
		return ""
	}
	return strings.TrimRight(text, "\r\n")
}

// ExactDotGit returns the path in the [ExactPointer] of a .git file.
func ExactDotGit(line string) (path string, found bool) { return strings.CutPrefix(line, "gitdir: ") }
