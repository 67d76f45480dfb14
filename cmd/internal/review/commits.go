package review

import (
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/git"
)

// maxListedCommits bounds each list of commits, since a fetch may bring thousands.
const maxListedCommits = 50

// addTips notes the commits that one git folder's refs lead to, before and after the changes.
// The stash is left out, since it has a note of its own.
func (in *inspection) addTips(sides [2]gitdir.Refs) {
	for i, refs := range sides {
		for _, name := range sortedKeys(nil, refs.Values) {
			if id := refs.Values[name].ID; id != "" && keepsObjects(name) && name != "refs/stash" {
				in.tips[i] = append(in.tips[i], id)
			}
		}
	}
}

// listCommits names the commits that the refs gain, and those that they lose.
func (in *inspection) listCommits() {
	if slices.Equal(in.tips[0], in.tips[1]) {
		return
	}
	// A commit that is lost may have been pruned too.
	before := gitdir.OpenStore(in.before, in.common+"/objects", in.hash)
	defer before.Close()
	known := map[git.ID]*gitdir.Commit{}
	read := func(id git.ID) *gitdir.Commit {
		if _, found := known[id]; !found {
			if known[id] = in.commit(id); known[id] == nil {
				known[id], _ = before.Commit(id) // the checks report what is missing
			}
		}
		return known[id]
	}
	gained, err := gitdir.Only(in.tips[1], in.tips[0], read)
	in.noteCommits("new commit", gained, err)
	lost, err := gitdir.Only(in.tips[0], in.tips[1], read)
	in.noteCommits("dropped commit", lost, err)
}

// commit is nil if the ID leads to none that can be read.
func (in *inspection) commit(id git.ID) *gitdir.Commit {
	commit, _ := in.store.Commit(id) // the checks report what is missing or damaged
	return commit
}

func (in *inspection) noteCommits(what string, commits []*gitdir.Commit, err error) {
	if err != nil {
		in.note(in.common, "%ss are not listed: %v", what, err)
	}
	for _, c := range commits[:min(len(commits), maxListedCommits)] {
		in.note(in.common, "%s %s by %s: %s", what, c.ID.Short(), strings.ReplaceAll(c.Author, ":", ""), c.Subject)
	}
	if len(commits) > maxListedCommits {
		in.note(in.common, "and %s", Counted(len(commits)-maxListedCommits, "older "+what))
	}
}
