package mcp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/review"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

const (
	maxDiffBytes = 64 << 10
	// maxFileDiffBytes keeps a lock file from crowding out the rest.
	maxFileDiffBytes = 16 << 10
	maxDiffNotes     = 30
)

type diffInput struct {
	Path string `json:"path,omitempty" jsonschema:"a file or folder to show alone: absolute, or relative to the working folder"`
}

type diffOutput struct {
	Diff      string         `json:"diff" jsonschema:"a patch in git's format"`
	Truncated bool           `json:"truncated" jsonschema:"whether some of it was left out for its length"`
	Folded    []foldedFolder `json:"folded,omitempty" jsonschema:"folders such as node_modules, whose changes are only counted"`
	Notes     []string       `json:"notes" jsonschema:"what the patch does not show"`
}

func showDiff(ctx context.Context, b *box, in diffInput) (*sdk.CallToolResult, *diffOutput, error) {
	within, err := b.hostPath(in.Path)
	if err != nil {
		return nil, nil, err
	} else if isInGit(within) {
		return nil, nil, errors.New("git's own files are not shown; a diff with no path sums up the commits")
	}
	s, err := b.survey(within)
	if err != nil {
		return nil, nil, err
	}
	out := &diffOutput{Folded: largestFolders(s.bulk), Notes: []string{}}
	rank := map[string]int{}
	for i, change := range byImportance(s.major) {
		if i < maxChanges {
			rank[change.Path] = i + 1
		} else {
			s.passed[change.Path] = true
		}
	}
	// A review sums up a repository's history in its notes.
	maps.DeleteFunc(s.passed, func(name string, _ bool) bool { return isInGit(name) && rootfs.Within(name, within) })
	patches, notes, err := b.patches(ctx, rank, s.passed)
	if err != nil {
		return nil, nil, b.explain(err)
	}
	left := out.fill(patches) + len(s.major) - len(rank)
	if left > 0 {
		out.Truncated, out.Notes = true, append(out.Notes, review.Counted(left, "more file")+" did not fit. See list_changes, and give a path.")
	}
	unsaid := s.total - len(s.major)
	for _, folded := range out.Folded {
		if !isInGit(folded.Path) {
			out.Notes = append(out.Notes, fmt.Sprintf("%s in %s/. Give it as the path to see them.", review.Counted(folded.Changes, "change"), report.Printable(folded.Path)))
		}
		unsaid -= folded.Changes
	}
	if unsaid > 0 {
		out.Notes = append(out.Notes, review.Counted(unsaid, "other change")+" to what git ignores or tools make.")
	}
	for _, note := range notes[:min(len(notes), maxDiffNotes)] {
		out.Notes = append(out.Notes, b.server.redact.Text(report.Printable(strings.TrimSuffix(note, "; name it to see them"))))
	}
	text := out.Diff
	if len(out.Notes) > 0 {
		text += "[notes]\n" + strings.Join(out.Notes, "\n")
	}
	if in.Path != "" {
		text = cmp.Or(text, "No changes at that path.")
	}
	return textResult(cmp.Or(text, noChanges)), out, nil
}

func isInGit(name string) bool { return strings.Contains(name+"/", "/.git/") }

// hostPath turns a path inside, or one that list_changes gave, into the host's. No path is all of them.
// It looks at nothing on the host, so its answer tells a client nothing about that.
func (b *box) hostPath(name string) (string, error) {
	if name == "" {
		return "/", nil
	} else if !path.IsAbs(name) {
		name = path.Join(b.sandbox.Dir, name)
	}
	name = path.Clean(name)
	tracked := trackedFolders(b.server.policy)
	slices.SortFunc(tracked, func(a, b folder) int { return len(b.place) - len(a.place) })
	for _, f := range tracked {
		if rootfs.Within(name, f.place) {
			return path.Join(f.source, strings.TrimPrefix(name, f.place)), nil
		}
	}
	switch {
	case slices.ContainsFunc(tracked, func(f folder) bool { return rootfs.Within(name, f.source) }):
		return name, nil
	case slices.ContainsFunc(tracked, func(f folder) bool { return rootfs.Within(f.place, name) }):
		return "/", nil
	}
	return "", fmt.Errorf("%q is not in a copy of the user's folders; only what the operator shared with --cow or --in is tracked", name)
}

// A patch is one file's.
type patch struct {
	rank int
	text string
	cut  bool
}

// patches returns those of the files that have a rank, and notes. It does not read what is passed, which may be gigabytes.
func (b *box) patches(ctx context.Context, rank map[string]int, passed map[string]bool) (patches []patch, notes []string, err error) {
	var changes *review.Kept
	err = b.sandbox.Look(func(run *workspace.Run) (err error) {
		changes, err = review.OpenOwn(run.Without(passed))
		return err
	})
	if changes == nil {
		return nil, nil, err
	}
	defer changes.Close()
	limit := maxFileDiffBytes
	if len(rank) == 1 {
		limit = maxDiffBytes
	}
	notes, err = changes.DiffForProgram(func(file *review.File) error {
		place := rank[file.Path]
		for _, half := range file.Halves {
			place = cmp.Or(place, rank[half.Path])
		}
		if place > 0 {
			patches = append(patches, printPatch(file, place, limit))
		}
		return ctx.Err()
	})
	return patches, notes, err
}

func printPatch(file *review.File, rank, limit int) patch {
	var text strings.Builder
	printer := review.Printer{Writer: bufio.NewWriter(&text), ForPeople: true}
	_, _ = printer.Patch(file), printer.Flush() // with no binary content, nothing can fail
	p := patch{rank: rank, text: cmp.Or(text.String(), fmt.Sprintf("[%s is %s, but its old content cannot be shown]\n", report.Printable(file.Name), file.Kind))}
	if len(p.text) > limit {
		whole := p.text[:strings.LastIndexByte(p.text[:limit-200], '\n')+1]
		p.text, p.cut = fmt.Sprintf("%s[... %d bytes of this patch left out ...]\n", whole, len(p.text)-len(whole)), true
	}
	return p
}

// fill takes the patches by rank while they fit, and returns how many did not.
func (out *diffOutput) fill(patches []patch) (left int) {
	slices.SortFunc(patches, func(a, b patch) int { return a.rank - b.rank })
	var text strings.Builder
	for _, p := range patches {
		if text.Len()+len(p.text) > maxDiffBytes {
			left++
			continue
		}
		text.WriteString(p.text)
		out.Truncated = out.Truncated || p.cut
	}
	out.Diff = text.String()
	return left
}
