package review

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/rootfs/workspace"
)

// A staging compares what one git folder stages, and has at HEAD, with the files that the diff shows.
type staging struct {
	*inspection
	dir *gitFolder
	// worktree is "" if there is none, or it cannot be found.
	worktree string
	// heads and indexes are before and after the changes. indexes is by path, and nil if one cannot be read.
	heads   [2]git.ID
	indexes [2]map[string][]git.Entry
	commits [2]map[string][]git.Entry
	// top is the path to name for what the index withholds, and reasons are why.
	top     string
	reasons []string
}

func (s *staging) compare() {
	for _, c := range s.dir.changes {
		if name := s.dir.nameOf(c); name == "index" || s.top == "" && strings.HasPrefix(name, git.SharedPrefix) {
			s.top = c.path
		}
	}
	if s.top == "" && s.heads[0] == s.heads[1] && !s.dir.rewroteFiles {
		return
	}
	var indexes [2]*git.Index
	var byPath [2]map[string][]git.Entry
	for i, files := range []view{s.before, s.after} {
		var err error
		if indexes[i], err = gitdir.ReadIndex(files, s.dir.path, s.hash); err == nil {
			byPath[i], err = s.flatten(indexes[i].Entries)
		}
		if err != nil {
			s.withholdAt(s.dir.path, s.unchecked(err), cmp.Or(strings.TrimPrefix(s.top, s.dir.path+"/"), "index"), "refs", "HEAD")
			return
		}
	}
	s.indexes = byPath
	for _, name := range sortedKeys(byPath[0], byPath[1]) {
		s.comparePath(name, byPath[0][name], byPath[1][name])
	}
	if len(s.reasons) > 0 {
		s.history.withhold(s.top, s.reasons[0]+likewise(len(s.reasons)-1))
	}
	if s.heads[0] != s.heads[1] && s.worktree != "" {
		s.compareCommits()
	}
	s.rewriteIndex(indexes[0], indexes[1])
}

// flatten groups entries by path, with sparse folders expanded and the cached stat cleared.
func (s *staging) flatten(entries []git.Entry) (map[string][]git.Entry, error) {
	files, err := s.store.Flatten(entries)
	byPath := make(map[string][]git.Entry, len(files))
	for _, e := range files {
		clear(e.Stat[:])
		byPath[e.Name] = append(byPath[e.Name], e)
	}
	return byPath, err
}

// commit lists the files at HEAD, before (0) or after (1) the changes.
func (s *staging) commit(side int) (files map[string][]git.Entry, err error) {
	if s.commits[side] == nil {
		s.commits[side], err = s.filesAt(s.heads[side])
	}
	return s.commits[side], err
}

func sameObject(a, b git.Entry) bool {
	return a.ID == b.ID && a.Mode == b.Mode && a.Stage == b.Stage
}

// displayPath gives a path of the index as the diff does.
func (s *staging) displayPath(name string) string {
	if s.worktree == "" {
		return name
	}
	return s.short(path.Join(s.worktree, name))
}

func (s *staging) warn(name, format string, args ...any) {
	s.history.warnings = append(s.history.warnings, s.displayPath(name)+": "+fmt.Sprintf(format, args...))
}

func (s *staging) remark(name, text string) {
	s.history.notes = append(s.history.notes, s.displayPath(name)+": "+text)
}

// hidingFlags keep git status from showing that a file has changed.
const hidingFlags = git.AssumeUnchanged | git.SkipWorktree

func (s *staging) comparePath(name string, before, after []git.Entry) {
	if slices.Equal(before, after) {
		return
	}
	c := s.changeAt(name)
	if len(after) == 0 {
		if c == nil || c.New != nil {
			s.remark(name, "it leaves git's index")
		}
		return
	}
	for _, e := range after {
		s.roots = appendStaged(s.roots, e)
	}
	var was git.Entry
	if len(before) > 0 {
		was = before[0]
	}
	is := after[0]
	if gained := is.Flags &^ was.Flags & hidingFlags; gained != 0 {
		s.warn(name, "it is marked assume-unchanged or skip-worktree, so git status will not show a change to it")
		s.reasons = append(s.reasons, "it makes git overlook "+s.displayPath(name))
		s.dir.rewroteFiles = s.dir.rewroteFiles || gained&git.SkipWorktree != 0
	} else if was.Flags&^is.Flags&hidingFlags != 0 {
		s.remark(name, "it is no longer marked assume-unchanged or skip-worktree")
	}
	switch {
	case len(after) > 1 || is.Stage != 0:
		s.remark(name, "it has a conflict")
		if len(s.dir.stopped) == 0 {
			s.dir.stop(s.top, "merge, with conflicts")
		}
		if s.isRunUnasked(name) {
			s.reasons = append(s.reasons, "it stages "+s.displayPath(name)+", which the host may run unasked")
		}
	case !sameObject(was, is) || (was.Flags^is.Flags)&git.IntentToAdd != 0:
		s.judge(name, was, is, c)
	}
}

func (s *staging) isRunUnasked(name string) bool {
	return runUnaskedAt("/", name) != "" || s.gitControlAt(path.Join(s.worktree, name)) != ""
}

func (s *staging) changeAt(name string) *change {
	if s.worktree == "" {
		return nil
	}
	return s.at[path.Join(s.worktree, name)]
}

// judge checks newly staged content. Git will commit it or check it out, so it must be what the diff shows.
func (s *staging) judge(name string, was, is git.Entry, c *change) {
	file := s.fileAt(name, c)
	if c != nil && c.New != nil {
		s.history.staged[s.top] = append(s.history.staged[s.top], c)
	}
	listed := s.isRunUnasked(name)
	switch {
	case is.Mode == git.ModeSubmodule && !listed && (was.Mode == is.Mode || s.hasRepository(name)):
		s.remark(name, "the submodule is staged at "+is.ID.Short())
	case file != nil && is.Flags&git.IntentToAdd != 0 && c != nil:
		s.remark(name, "git will track it, though nothing is staged yet")
	case file != nil && s.isStagedAs(file, is):
		if file.gitMode() != is.Mode {
			s.warn(name, "it is staged with mode %o, which the file does not have", is.Mode)
		} else if c == nil {
			s.remark(name, "it is staged as the host has it")
		}
	case s.wasCommitted(name, is):
		s.warn(name, "it is staged as it was last committed, which is not what the file holds")
	default:
		s.warn(name, "what is staged, %s, is not what the file holds", is.ID.Short())
		// An edit after git add is ordinary. A hidden file is never among the changes, so it is not taken for one.
		if c == nil || file == nil || listed || is.Mode != git.ModeFile && is.Mode != git.ModeExecutable {
			s.reasons = append(s.reasons, "it stages "+s.displayPath(name)+" with content that the diff does not show")
		}
	}
}

// fileAt returns the file or symlink that the working tree will hold, or nil.
func (s *staging) fileAt(name string, c *change) *side {
	if c != nil {
		return s.side(c, c.New)
	} else if s.worktree == "" {
		return nil
	}
	return s.hostSide(path.Join(s.worktree, name))
}

func (s *staging) hasRepository(name string) bool {
	name = path.Join(s.worktree, name, ".git")
	return s.worktree != "" && (s.at[name] != nil || s.existed(name))
}

// isStagedAs reports whether an entry is a file's content, as it stands or as git stores one with Windows line endings.
func (s *staging) isStagedAs(file *side, e git.Entry) bool {
	if file.Is(workspace.Link) != (e.Mode == git.ModeSymlink) || e.Mode == git.ModeSubmodule {
		return false
	}
	if id, err := s.hash.Name("blob", file.Size, file.copyTo); err == nil && id == e.ID {
		return true
	}
	var text bytes.Buffer
	return file.Is(workspace.File) && file.Size <= maxText && file.copyTo(&text) == nil && e.ID.IsBlob(text.Bytes())
}

// wasCommitted reports whether an entry only goes back to the host's own HEAD, as after git reset.
func (s *staging) wasCommitted(name string, e git.Entry) bool {
	files, _ := s.commit(0) // if it cannot be read, the answer is no
	return len(files[name]) == 1 && sameObject(files[name][0], e)
}

// compareCommits names what HEAD gains that the index lacks, since git reset and git stash would check it out.
func (s *staging) compareCommits() {
	before, _ := s.commit(0) // git gc may have pruned it, and then every file counts as changed
	after, err := s.commit(1)
	if err != nil {
		s.withholdAt(s.dir.common, s.unchecked(err), "objects", "refs", "packed-refs", "reftable", "HEAD")
		return
	}
	var unshown []string
	for _, name := range sortedKeys(nil, after) {
		is := after[name]
		if slices.Equal(before[name], is) || slices.EqualFunc(s.indexes[1][name], is, sameObject) {
			continue
		}
		s.remark(name, "HEAD has it as "+is[0].ID.Short()+", which is not what is staged")
		redirectsGit := is[0].Mode == git.ModeSymlink && s.gitWays[path.Join(s.worktree, name)]
		if redirectsGit || s.isRunUnasked(name) || s.fresh[is[0].ID] && s.changeAt(name) == nil {
			unshown = append(unshown, name)
		}
	}
	if len(unshown) > 0 {
		why := "it commits " + s.displayPath(unshown[0]) + " with content that is not staged" + likewise(len(unshown)-1)
		s.withholdAt(s.dir.common, why, "refs", "packed-refs", "reftable", "HEAD")
	}
}

// rewriteIndex applies the entries that were judged, and nothing else. Git believes
// an index's caches: a forged tree there is what the next commit records, and a
// forged stat of a file hides a change to it.
func (s *staging) rewriteIndex(before, after *git.Index) {
	c := s.at[s.dir.path+"/index"]
	if c == nil || c.unexpected || !c.New.Is(workspace.File) {
		return
	}
	known := make(map[git.Entry]bool, len(before.Entries))
	for _, e := range before.Entries {
		known[e] = true
	}
	for i, e := range after.Entries {
		if !known[e] {
			clear(after.Entries[i].Stat[:])
		}
	}
	c.rewritten = after.Encode(s.hash)
	c.New = new(*c.New) // the manifest keeps its own
	c.New.Size, c.New.SHA256 = int64(len(c.rewritten)), fmt.Sprintf("%x", sha256.Sum256(c.rewritten))
	for _, other := range s.dir.changes {
		if other.Old == nil && strings.HasPrefix(s.dir.nameOf(other), git.SharedPrefix) {
			other.skipped = true // the index is now in one piece
		}
	}
}

// tieFiles makes the working tree wait with the history, but for new files that git knows nothing of.
func (s *staging) tieFiles() {
	if s.worktree == "" {
		return
	}
	tracked := map[string]bool{}
	for name := range s.indexes[1] {
		for name = path.Join(s.worktree, name); name != s.worktree && !tracked[name]; name = path.Dir(name) {
			tracked[name] = true
		}
	}
	for _, c := range s.beneath(s.worktree) {
		if c.repository == "" && c.bundle == nil && c.tiedTo == nil && (c.Old != nil || tracked[c.path] || s.indexes[1] == nil) {
			c.tiedTo, s.history.tied = s.history, append(s.history.tied, c)
		}
	}
}
