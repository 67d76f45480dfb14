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

	"github.com/jail/jail/cmd/internal/review/gitdir"
	"github.com/jail/jail/rootfs/git"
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
	// Held says why apply would withhold it.
	Held string `json:"held,omitempty"`
	// IgnoredFolder is the outermost folder around it that git ignored, unless it or a path in it was asked for.
	IgnoredFolder string `json:"ignored_folder,omitempty"`
	// RenamedFrom and RenamedTo are the Name of the other half of a rename.
	RenamedFrom string `json:"renamed_from,omitempty"`
	RenamedTo   string `json:"renamed_to,omitempty"`
	// Halves are the deletion and the addition that a rename stands for.
	Halves []*File `json:"-"`

	similarity int
	sections   []section
	// hash names objects in the repository where the patch applies.
	hash git.Hash
}

// A section is one "diff --git" of a patch. A file that becomes a symlink takes two.
type section struct {
	before, after *side
	binary        bool
	hunks         []*udiff.Hunk
}

// A side is one version of a file or symlink.
type side struct {
	*workspace.Node
	copyTo func(io.Writer) error
}

// Diff calls each with the files that an apply of the same paths would apply or
// withhold. The notes are what a patch cannot say: folders, modes, history, and what is withheld.
func (k *Kept) Diff(paths []string, each func(*File) error) (notes []string, err error) {
	p := k.plan(purpose{describes: true})
	chosen, err := p.choose(paths)
	if err != nil {
		return nil, err
	}
	// Naming a path to read it does not hide why a plain apply withholds it.
	unasked := p.decide(nil)
	asked := unasked
	if len(chosen) > 0 {
		asked = p.decide(chosen)
	}
	shown := slices.DeleteFunc(slices.Clone(p.changes), func(c *change) bool { return !chosen.includes(c.path) && !asked.applying[c.path] })
	// What is withheld is shown in full, since it is the new name that makes the content matter.
	renames := p.findRenames(slices.DeleteFunc(slices.Clone(shown), func(c *change) bool {
		return c.repository != "" || c.Ignored != "" || !unasked.applying[c.path]
	}))
	config, _, _ := p.configAt(p.Base)
	hash := gitdir.HashIn(config)
	for _, c := range shown {
		rename := renames[c]
		if c.repository != "" && !chosen.names(c.path, c.repository) || rename != nil && rename.from == c {
			continue
		}
		file, remarks, err := p.compare(c)
		if err == nil && rename != nil {
			file, err = p.renamed(rename, file)
		}
		if err == nil && len(file.sections) > 0 {
			file.Held, file.hash = unasked.firstReason(c), hash
			if folder := c.ignoredFolder(); folder != "" && !chosen.names(c.path, folder) {
				file.IgnoredFolder = p.short(folder)
			}
			err = each(file)
		}
		if err != nil {
			return nil, err
		}
		for _, remark := range remarks {
			notes = append(notes, file.Name+": "+remark)
		}
	}
	notes = append(notes, p.repositoryNotes(shown, chosen)...)
	for _, held := range unasked.reasonsFor(shown) {
		notes = append(notes, p.short(held.Path)+": apply holds it back, because "+held.Why)
	}
	for _, tree := range p.manifest.Trees {
		if tree.Incomplete {
			notes = append(notes, string(tree.Root)+": the run left some changes behind")
		}
	}
	return slices.Concat(notes, k.leftOutNotes(), k.caveats), nil
}

// repositoryNotes summarise the files under a .git, which mean little to a reader.
func (p *plan) repositoryNotes(shown []*change, chosen choice) (notes []string) {
	counts, bundles := map[string]map[string]int{}, map[*bundle]bool{}
	for _, c := range shown {
		bundles[c.bundle] = true
		if c.repository == "" || chosen.names(c.path, c.repository) || c.skipped {
			continue
		} else if counts[c.repository] == nil {
			counts[c.repository] = map[string]int{}
		}
		counts[c.repository][c.Kind()]++
		if remark := c.modeRemark(); remark != "" && c.bundle != nil { // the rest is withheld
			notes = append(notes, p.short(c.path)+": "+remark)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		count := counts[name]
		notes = append(notes, fmt.Sprintf("%s: %d added, %d modified and %d deleted; name it to see them", p.short(name), count["added"], count["modified"], count["deleted"]))
	}
	for _, b := range p.bundles {
		if bundles[b] {
			notes = slices.Concat(notes, b.notes, b.warnings)
		}
	}
	return notes
}

func (p *plan) compare(c *change) (file *File, remarks []string, err error) {
	file = &File{Path: c.path, Name: p.short(c.path), Kind: c.Kind()}
	if c.Stale {
		remarks = append(remarks, "the host changed it during the run, so this may undo that")
	}
	remarks = slices.DeleteFunc(append(remarks, p.kindRemark(c), c.modeRemark()), func(remark string) bool { return remark == "" })
	if c.skipped {
		return file, remarks, nil
	}
	before, after := p.side(c, c.Old), p.side(c, c.New)
	if before != nil && before.copyTo == nil {
		before = p.hostSide(c.path)
		if before == nil || !before.Equal(c.Old) {
			remarks = append(remarks, "what it held before the run is gone or unreadable, so it is compared with what the host has now")
		}
	}
	switch {
	case before != nil && after != nil && before.Type != after.Type:
		file.sections = []section{{before: before}, {after: after}}
	case before != nil && after != nil && before.sameContent(after) && before.gitMode() == after.gitMode():
	case before != nil || after != nil:
		file.sections = []section{{before: before, after: after}}
	}
	for i := range file.sections {
		if err := file.compareLines(&file.sections[i]); err != nil {
			return nil, nil, fmt.Errorf("compare %s: %w", c.path, err)
		}
	}
	return file, remarks, nil
}

// kindRemark names what is neither a file nor a symlink. A folder within one that
// comes or goes too is named by the paths of what it holds.
func (p *plan) kindRemark(c *change) string {
	if c.Old.Is(workspace.Special) {
		return "a pipe, socket or device is deleted"
	} else if !c.makesFolder() && !c.removesFolder() {
		return ""
	}
	verb := "added"
	if c.removesFolder() {
		verb = "deleted"
	}
	if len(p.within[c.path]) == 0 {
		return "an empty folder is " + verb
	} else if parent := p.at[path.Dir(c.path)]; parent == nil || !parent.makesFolder() && !parent.removesFolder() {
		return "a folder is " + verb
	}
	return ""
}

// modeRemark says what a patch cannot, since its only modes are those of a usual file and a usual executable.
func (c *change) modeRemark() string {
	if !c.New.Is(workspace.File) && !c.New.Is(workspace.Folder) {
		return ""
	}
	stays := c.Old.Is(c.New.Type)
	switch {
	case c.askedMode != 0:
		return fmt.Sprintf("its mode will be %03o, not %03o, which would let others write to it", c.New.Mode, c.askedMode)
	case stays && c.Old.Mode != c.New.Mode && (!c.hasUsualMode(c.Old) || !c.hasUsualMode(c.New) || (c.Old.Mode^c.New.Mode)&0o100 == 0):
		return fmt.Sprintf("its mode goes from %03o to %03o", c.Old.Mode, c.New.Mode)
	case !stays && !c.hasUsualMode(c.New):
		return fmt.Sprintf("its mode is %03o", c.New.Mode)
	}
	return ""
}

// hasUsualMode reports whether a node has the mode that the caller's own programs would give it.
func (c *change) hasUsualMode(node *workspace.Node) bool {
	full := uint32(0o666)
	switch {
	case node.Is(workspace.Folder), node.Mode&0o100 != 0 && c.repository == "":
		full = 0o777
	case node.Mode&0o200 == 0 && c.repository != "":
		full = 0o444 // git's objects
	}
	return node.Mode == full&^uint32(umask())
}

// side is nil for what has no content. Its copyTo is nil if the content was not kept.
func (p *plan) side(c *change, node *workspace.Node) *side {
	switch {
	case node.Is(workspace.Link):
		return linkSide(node)
	case !node.Is(workspace.File):
		return nil
	case node.At == nil:
		return &side{Node: node}
	}
	return &side{node, func(w io.Writer) error { return p.copyNode(w, c, node) }}
}

func linkSide(node *workspace.Node) *side {
	link := *node
	link.Size = int64(len(node.Target))
	return &side{&link, workspace.WriteText(string(node.Target))}
}

// hostSide is nil unless the host has a symlink there, or a file that can be read.
func (p *plan) hostSide(name string) *side {
	node, err := workspace.Inspect(name)
	if node.Is(workspace.Link) {
		return linkSide(node)
	} else if err != nil || !node.Is(workspace.File) || node.SHA256 == "" {
		return nil
	}
	return &side{node, func(w io.Writer) error {
		file, err := p.host.open(name, unix.O_RDONLY|unix.O_NONBLOCK)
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

func (s *side) gitMode() int {
	switch {
	case s.Is(workspace.Link):
		return git.ModeSymlink
	case s.Mode&0o100 != 0:
		return git.ModeExecutable
	}
	return git.ModeFile
}

func (f *File) compareLines(section *section) error {
	if section.before.sameContent(section.after) {
		return nil
	}
	var texts [2]string
	for i, s := range []*side{section.before, section.after} {
		var content bytes.Buffer
		if s != nil && s.Size <= maxText {
			if err := s.copyTo(&content); err != nil {
				return err
			}
		}
		texts[i] = content.String()
		if s != nil && s.Size > maxText || strings.Contains(texts[i], "\x00") {
			section.binary, f.Binary = true, true
			return nil
		}
	}
	unified, err := udiff.ToUnifiedDiff("", "", texts[0], udiff.Lines(texts[0], texts[1]), udiff.DefaultContextLines)
	section.hunks = unified.Hunks
	for _, hunk := range section.hunks {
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
