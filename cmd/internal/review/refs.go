package review

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/git"
)

// A backend is a way of keeping refs. Both are always read, so that it does not matter which one git uses.
type backend struct {
	read func(gitdir.Files, string, git.Hash) (gitdir.Refs, error)
	// names are its files in a git folder.
	names []string
}

var backends = []backend{
	{gitdir.ReadRefs, []string{"packed-refs", "refs", "logs", "HEAD"}},
	{gitdir.ReadReftable, []string{"reftable"}},
}

// compareRefs names each ref that changes. It returns the commit at HEAD, before and after.
func (in *inspection) compareRefs(dir *gitFolder) (heads [2]git.ID) {
	for _, b := range backends {
		var sides, shared [2]gitdir.Refs
		var errs [2]error
		for i, files := range []view{in.before, in.after} {
			sides[i], errs[i] = b.read(files, dir.path, in.hash)
			shared[i] = sides[i]
			if dir.common != dir.path {
				shared[i], _ = b.read(files, dir.common, in.hash) // if they have changed, that folder reports the error
			}
			if id := resolveHead(sides[i], shared[i]); id != "" {
				heads[i] = id
			}
		}
		in.addTips(sides)
		if dir.common != dir.path {
			in.addTips(shared)
		}
		if !slices.ContainsFunc(b.names, func(name string) bool { return in.changedWithin(dir.path + "/" + name) }) {
			continue
		} else if err := errors.Join(errs[:]...); err != nil {
			in.withholdAt(dir.path, in.unchecked(err), b.names...)
			continue
		}
		in.compareValues(dir, b, sides[0].Values, sides[1].Values)
		in.compareLogs(dir, b, sides[0], sides[1])
		// A new branch starts from the files as they are. Any other switch rewrites them.
		was, is := sides[0].Values["HEAD"], sides[1].Values["HEAD"]
		if _, existed := shared[0].Values[is.Target]; was.Target != is.Target && (existed || is.Target == "") {
			dir.rewroteFiles = true
		}
	}
	return heads
}

func resolveHead(own, shared gitdir.Refs) git.ID {
	ref := own.Values["HEAD"]
	for depth := 0; ref.Target != "" && depth < 5; depth++ { // git's own limit
		ref = shared.Values[ref.Target]
	}
	return ref.ID
}

func sortedKeys[V any](a, b map[string]V) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}

func (in *inspection) compareValues(dir *gitFolder, b backend, before, after map[string]gitdir.Ref) {
	for _, name := range sortedKeys(before, after) {
		was, existed := before[name]
		is, exists := after[name]
		withholdRef := func(why string) { in.withholdAt(dir.path, why, slices.Concat([]string{name}, b.names)...) }
		if is.Peeled != "" && is != was {
			if peeled, err := in.store.Peel(is.ID); err != nil || peeled != is.Peeled {
				withholdRef("it misstates where " + name + " leads")
			}
		}
		was.Peeled, is.Peeled = "", ""
		switch {
		case existed == exists && was == is:
			continue
		case !existed && (is == gitdir.Ref{}) && in.isReftableStub(dir, name):
			continue
		case exists && (is == gitdir.Ref{} || !gitdir.ValidRefName(name)):
			withholdRef(name + " would be a broken ref")
			continue
		case !existed:
			in.note(dir.path, "%s is new, at %s", name, formatRef(is))
		case !exists:
			in.note(dir.path, "%s is deleted; it was at %s", name, formatRef(was))
		default:
			in.note(dir.path, "%s moves from %s to %s", name, formatRef(was), formatRef(is))
		}
		if is.ID != "" && keepsObjects(name) {
			in.roots = append(in.roots, gitdir.Link{ID: is.ID})
		}
		dir.rewroteFiles = dir.rewroteFiles || name == "ORIG_HEAD" || name == "refs/stash"
		if strings.HasPrefix(strings.ToLower(name), "refs/replace/") {
			in.withholdAt(dir.path, "git would show one object in place of another", slices.Concat([]string{"refs/replace", name}, b.names)...)
		} else if operation := operationOf(name); operation != "" && exists && !strings.Contains(name, "/") {
			dir.stop(dir.path+"/reftable", operation)
		}
	}
}

// isReftableStub reports whether a broken ref is one that keeps an older git out of a new repository with reftables.
func (in *inspection) isReftableStub(dir *gitFolder, name string) bool {
	return (name == "HEAD" || name == "refs/heads") && !in.existed(dir.path+"/HEAD") && in.changedWithin(dir.path+"/reftable")
}

// keepsObjects reports whether git gc keeps what a ref leads to. It does not for ORIG_HEAD and its like.
func keepsObjects(ref string) bool { return ref == "HEAD" || strings.HasPrefix(ref, "refs/") }

func formatRef(ref gitdir.Ref) string {
	return cmp.Or(ref.Target, ref.ID.Short(), "a broken value")
}

// compareLogs matters because the stash, "git checkout -" and @{1} all come from reflogs.
func (in *inspection) compareLogs(dir *gitFolder, b backend, before, after gitdir.Refs) {
	var grown, rewritten []string
	for _, name := range sortedKeys(before.Logs, after.Logs) {
		was, is := before.Logs[name], after.Logs[name]
		if slices.Equal(was, is) {
			continue
		}
		known := map[gitdir.LogEntry]bool{}
		for _, entry := range was {
			known[entry] = true
		}
		for _, entry := range is {
			if known[entry] {
				continue
			} else if entry.New == "" {
				in.withholdAt(dir.path, "the reflog of "+name+" would be broken", slices.Concat([]string{"logs/" + name}, b.names)...)
				break
			} else if !entry.New.IsZero() {
				in.roots = append(in.roots, gitdir.Link{ID: entry.New})
			}
		}
		_, remains := after.Values[name]
		switch appended := len(is) > len(was) && slices.Equal(is[:len(was)], was); {
		case name == "refs/stash":
			dir.rewroteFiles = true
			in.note(dir.path, "the stash goes from %s to %s", formatStash(was), formatStash(is))
		case appended:
			grown = append(grown, name)
		case remains || len(is) > 0 || before.Values[name] == gitdir.Ref{}: // a deleted ref takes its log along
			rewritten = append(rewritten, name)
		}
	}
	in.noteList(dir.path, "reflogs grow", grown)
	in.noteList(dir.path, "reflogs lose or change entries", rewritten)
}

func formatStash(log []gitdir.LogEntry) string {
	if len(log) == 0 {
		return "empty"
	}
	var ids []string
	for _, entry := range slices.Backward(log) {
		ids = append(ids, entry.New.Short())
	}
	return strings.Join(ids, ", ")
}
