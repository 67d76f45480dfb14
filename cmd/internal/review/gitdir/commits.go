package gitdir

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/jail/jail/rootfs/git"
)

const (
	// maxCommits bounds the commits that one comparison of histories reads.
	maxCommits = 100_000
	// slack is how many more it reads once their dates say that it is done, since a clock may have been wrong.
	slack = 200
	// maxCommitText bounds the bytes that are kept of an author's name, and of a subject.
	maxCommitText = 200
)

// A Commit is what a person needs to recognise one. Author and Subject may hold any bytes.
type Commit struct {
	ID              git.ID
	Parents         []git.ID
	Author, Subject string
	time            int64
}

// Commit reads the commit that an ID is, or that a tag leads to. It is nil for any other object.
func (s *Store) Commit(id git.ID) (*Commit, error) {
	id, o, err := s.follow(id, "tag")
	if err != nil || o.kind != "commit" {
		return nil, err
	}
	links, err := s.links(o)
	if err != nil {
		return nil, about("object "+id.Short(), err)
	}
	c := &Commit{ID: id}
	for _, parent := range links[1:] {
		c.Parents = append(c.Parents, parent.ID)
	}
	header, message, _ := strings.Cut(string(o.content), "\n\n")
	subject, _, _ := strings.Cut(strings.TrimSpace(message), "\n")
	c.Subject = shorten(subject)
	for line := range strings.Lines(header) {
		if author, found := strings.CutPrefix(line, "author "); found && c.Author == "" {
			name, _, _ := strings.Cut(author, "<")
			c.Author = shorten(name)
		} else if strings.HasPrefix(line, "committer ") {
			seconds, _, _ := strings.Cut(strings.TrimSpace(line[strings.LastIndexByte(line, '>')+1:]), " ")
			c.time, _ = strconv.ParseInt(seconds, 10, 64) // it only orders the walk
		}
	}
	return c, nil
}

func shorten(text string) string {
	if text = strings.TrimSpace(text); len(text) > maxCommitText {
		return strings.ToValidUTF8(text[:maxCommitText], "") + "..."
	}
	return strings.Clone(text) // or it would keep the whole object in memory
}

// Only lists the commits that tips lead to and others do not, the newest first, as git rev-list TIPS --not OTHERS
// does. read may give nil, for a commit that is missing. Like git, it trusts dates to tell when
// to stop, so false ones can add a commit to the list. They cannot keep one off it.
func Only(tips, others []git.ID, read func(git.ID) *Commit) (only []*Commit, err error) {
	w := commitWalk{read: read, seen: map[git.ID]*walked{}}
	for _, id := range others {
		w.reach(id, true)
	}
	for _, id := range tips {
		w.reach(id, false)
	}
	var visited []*walked
	for oldest, spare := int64(math.MaxInt64), slack; len(w.queue) > 0 && spare > 0; {
		next := w.queue[len(w.queue)-1]
		if w.wanted == 0 && next.time < oldest {
			spare--
		}
		if len(w.seen) > maxCommits {
			return nil, fmt.Errorf("there are more than %d commits to compare", maxCommits)
		}
		w.queue, next.queued = w.queue[:len(w.queue)-1], false
		if !next.other {
			w.wanted--
			visited, oldest = append(visited, next), min(oldest, next.time)
		}
		for _, parent := range next.Parents {
			w.reach(parent, next.other)
		}
	}
	for _, c := range visited {
		if !c.other {
			only = append(only, c.Commit)
		}
	}
	return only, nil
}

type commitWalk struct {
	read func(git.ID) *Commit
	seen map[git.ID]*walked
	// queue is sorted by date. wanted counts the commits in it that the others are not known to lead to.
	queue  []*walked
	wanted int
}

type walked struct {
	*Commit
	other, queued bool
}

func (w *commitWalk) reach(id git.ID, other bool) {
	c, known := w.seen[id]
	if !known && len(w.seen) <= maxCommits {
		if commit := w.read(id); commit != nil {
			c = w.seen[commit.ID] // it differs from id for a tag
			if known = c != nil; !known {
				c = &walked{Commit: commit, other: other}
			}
			w.seen[commit.ID] = c
		}
		w.seen[id] = c
	}
	switch {
	case c == nil, known && (c.other || !other):
		return
	case !known && !other:
		w.wanted++
	case known && c.queued:
		c.other = true
		w.wanted--
		return
	}
	// One that has been visited is queued again, to pass the mark on to its parents.
	c.other, c.queued = other, true
	w.queue = slices.Insert(w.queue, sort.Search(len(w.queue), func(i int) bool { return w.queue[i].time >= c.time }), c)
}
