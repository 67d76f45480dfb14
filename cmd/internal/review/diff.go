package review

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/workspace"
)

// maxText is the largest file that is compared line by line.
const maxText = 16 << 20

// A File is the difference at one path.
type File struct {
	// Path is on the host, and Name is how a patch spells it.
	Path    string `json:"path"`
	Name    string `json:"name"`
	Kind    string `json:"kind"`
	Added   int    `json:"added_lines"`
	Removed int    `json:"removed_lines"`
	Binary  bool   `json:"binary,omitempty"`
	// Held says why apply would hold it back.
	Held string `json:"held,omitempty"`

	parts []part
}

// A part is one section of a patch. A file that becomes a link takes two.
type part struct {
	before, after *side
	binary        bool
	hunks         []*udiff.Hunk
}

// A side is one version of a file or link.
type side struct {
	*workspace.Node
	copyTo func(io.Writer) error
}

// Diff calls each with the files at or beneath paths, or with all. The notes
// are what a patch cannot say: repositories, folders, and what is held back.
func (k *Kept) Diff(paths []string, each func(*File) error) (notes []string, err error) {
	chosen, err := k.choose(paths)
	if err != nil {
		return nil, err
	}
	repositories, parents := map[string]map[string]int{}, map[string]bool{}
	for _, it := range k.items {
		parents[path.Dir(it.path)] = true
	}
	for _, it := range k.items {
		if !chosen.includes(it.path) {
			continue
		}
		if repository := k.repositoryOf(it); repository != "" && !chosen.names(it.path, repository) {
			if repositories[repository] == nil {
				repositories[repository] = map[string]int{}
			}
			repositories[repository][it.kind()]++
			continue
		}
		file, note, err := k.compare(it, parents[it.path])
		if err == nil && len(file.parts) > 0 {
			err = each(file)
		}
		if err != nil {
			return nil, err
		} else if note != "" {
			notes = append(notes, file.Name+": "+note)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(repositories)) {
		count := repositories[name]
		notes = append(notes, fmt.Sprintf("%s: %d added, %d modified and %d deleted; name it to see them", k.short(name), count["added"], count["modified"], count["deleted"]))
	}
	var outcome Outcome
	k.wanted(chosen, &outcome)
	for _, held := range outcome.Held {
		notes = append(notes, k.short(held.Path)+": apply holds it back, because "+held.Why)
	}
	for _, tree := range k.manifest.Trees {
		if tree.Incomplete {
			notes = append(notes, string(tree.Root)+": the run left some changes behind")
		}
	}
	return notes, nil
}

func (k *Kept) compare(it *item, hasChildren bool) (file *File, note string, err error) {
	file = &File{Path: it.path, Name: k.short(it.path), Kind: it.kind()}
	if held := k.hold(it); held != nil {
		file.Held = held.why
	}
	before, after := k.side(it.Old), k.side(it.New)
	if before != nil && before.copyTo == nil {
		if before = k.hostSide(it.path); before == nil || !before.Equal(it.Old) {
			note = "what it held before the run is gone or unreadable, so it is compared with what the host has now"
		}
	}
	switch {
	case it.Stale:
		note = "the host changed it during the run, so this may undo that"
	case it.Old != nil && it.New.Is(it.Old.Type) && it.Old.Mode != it.New.Mode && (after == nil || before == nil || before.gitMode() == after.gitMode()):
		note = fmt.Sprintf("its mode goes from %03o to %03o", it.Old.Mode, it.New.Mode)
	case it.Old.Is(workspace.Special):
		note = "a pipe, socket or device is deleted"
	case it.makesFolder() && !hasChildren:
		note = "an empty folder is added"
	case it.removesFolder() && !hasChildren:
		note = "an empty folder is deleted"
	}
	switch {
	case before != nil && after != nil && before.Type != after.Type:
		file.parts = []part{{before: before}, {after: after}}
	case before != nil && after != nil && before.sameContent(after) && before.gitMode() == after.gitMode():
	case before != nil || after != nil:
		file.parts = []part{{before: before, after: after}}
	}
	for i := range file.parts {
		if err := file.compareLines(&file.parts[i]); err != nil {
			return nil, "", fmt.Errorf("compare %s: %w", it.path, err)
		}
	}
	return file, note, nil
}

// side is nil for what has no content. Its copyTo is nil if the content was not kept.
func (k *Kept) side(node *workspace.Node) *side {
	switch {
	case node.Is(workspace.Link):
		link := *node
		link.Size = int64(len(node.Target))
		return &side{&link, func(w io.Writer) error {
			_, err := io.WriteString(w, string(node.Target))
			return err
		}}
	case !node.Is(workspace.File):
		return nil
	case node.At == nil:
		return &side{Node: node}
	}
	return &side{node, func(w io.Writer) error { return k.copyContent(w, node) }}
}

func (k *Kept) hostSide(name string) *side {
	node, err := k.host.inspect(name)
	if err != nil || !node.Is(workspace.File) || node.SHA256 == "" {
		return nil
	}
	return &side{node, func(w io.Writer) error {
		file, err := k.host.open(name, unix.O_RDONLY|unix.O_NONBLOCK)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.CopyN(w, file, node.Size)
		return err
	}}
}

func (s *side) sameContent(other *side) bool {
	return s != nil && other != nil && s.SHA256 == other.SHA256 && s.Target == other.Target
}

func (s *side) gitMode() string {
	switch {
	case s.Is(workspace.Link):
		return "120000"
	case s.Mode&0o100 != 0:
		return "100755"
	}
	return "100644"
}

func (f *File) compareLines(p *part) error {
	if p.before.sameContent(p.after) {
		return nil
	}
	var texts [2]string
	for i, s := range []*side{p.before, p.after} {
		var content bytes.Buffer
		if s != nil && s.Size <= maxText {
			if err := s.copyTo(&content); err != nil {
				return err
			}
		}
		if texts[i] = content.String(); s != nil && s.Size > maxText || strings.Contains(texts[i], "\x00") {
			p.binary, f.Binary = true, true
			return nil
		}
	}
	unified, err := udiff.ToUnifiedDiff("", "", texts[0], udiff.Lines(texts[0], texts[1]), udiff.DefaultContextLines)
	p.hunks = unified.Hunks
	for _, hunk := range p.hunks {
		f.Added += count(hunk, udiff.Insert)
		f.Removed += count(hunk, udiff.Delete)
	}
	return err
}

func count(hunk *udiff.Hunk, kind udiff.OpKind) (n int) {
	for _, line := range hunk.Lines {
		if line.Kind == kind {
			n++
		}
	}
	return n
}
