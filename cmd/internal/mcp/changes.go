package mcp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/rootfs"
)

const (
	maxChanges = 1000
	// foldAbove is the most changes that a bulk folder may have and still be listed file by file.
	foldAbove = 20
	maxFolded = 50
	// maxMinor keeps a hundred __pycache__ folders from filling a list.
	maxMinor  = 100
	noChanges = "No changes. Only what the operator shared with --cow or --in is tracked."
)

// bulkNames are folders that tools fill, whether or not git ignores them.
var bulkNames = []string{".git", "node_modules", ".venv", "venv", "site-packages", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox"}

// trackedFolders have their changes listed.
func trackedFolders(p nsjail.Policy) []folder {
	return append(sharedFolders(p.CopyOnWrite), inputFolders(p)...)
}

// bulkFolder returns the outermost folder around a change that git ignores or that tools fill, or "".
func bulkFolder(tracked []folder, name, ignored string) (bulk string) {
	for dir := path.Dir(name); len(dir) > 1; dir = path.Dir(dir) {
		if slices.ContainsFunc(tracked, func(f folder) bool { return rootfs.Within(f.source, dir) }) {
			break
		} else if dir == ignored || slices.Contains(bulkNames, path.Base(dir)) {
			bulk = dir
		}
	}
	return bulk
}

// A foldedFolder stands for the changes within it.
type foldedFolder struct {
	Path    string `json:"path"`
	Changes int    `json:"changes"`
}

// largestFolders orders counts by folder, and keeps the first few.
func largestFolders(counts map[string]int) (folded []foldedFolder) {
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		folded = append(folded, foldedFolder{name, counts[name]})
	}
	slices.SortStableFunc(folded, func(a, b foldedFolder) int { return cmp.Compare(b.Changes, a.Changes) })
	return folded[:min(len(folded), maxFolded)]
}

// byImportance puts edits to files that were there first. It takes the rest from
// each folder in turn, so that no one folder can fill the start of the list.
func byImportance(changes []nsjail.Change) []nsjail.Change {
	var edits, others []nsjail.Change
	for _, change := range inTurn(changes, 0) {
		if change.Kind == "modified" {
			edits = append(edits, change)
		} else {
			others = append(others, change)
		}
	}
	return append(edits, others...)
}

// inTurn interleaves changes whose paths agree in their first so many bytes. Those of one folder must be adjacent.
func inTurn(changes []nsjail.Change, shared int) (ordered []nsjail.Change) {
	var groups [][]nsjail.Change
	for len(changes) > 0 {
		n, first := 1, changes[0].Path
		slash := strings.IndexByte(first[shared:], '/')
		for slash >= 0 && n < len(changes) && strings.HasPrefix(changes[n].Path, first[:shared+slash+1]) {
			n++
		}
		group := changes[:n]
		if n > 1 {
			group = inTurn(group, shared+slash+1)
		}
		groups, changes = append(groups, group), changes[n:]
	}
	for turn := 0; len(groups) > 0; turn++ {
		for _, group := range groups {
			ordered = append(ordered, group[turn])
		}
		groups = slices.DeleteFunc(groups, func(group []nsjail.Change) bool { return len(group) == turn+1 })
	}
	return ordered
}

// A survey is a sandbox's changes, with those in bulk folders set apart.
type survey struct {
	// minor are what git ignores, and the first few of each bulk folder.
	major, minor []nsjail.Change
	// rest are the first of all that are not major, and bulkEdits the first to files that a bulk folder already had.
	rest, bulkEdits []nsjail.Change
	bulk            map[string]int
	total           int
	// passed are the files and folders that hold every change that is not major.
	passed map[string]bool
}

// survey looks at the changes within a host path. A bulk folder that holds that path counts as none.
func (b *box) survey(within string) (s survey, err error) {
	s.bulk, s.passed = map[string]int{}, map[string]bool{}
	tracked := trackedFolders(b.server.policy)
	err = b.sandbox.EachChange(func(change nsjail.Change, ignored string) {
		bulk := bulkFolder(tracked, change.Path, ignored)
		if bulk != "" && rootfs.Within(within, bulk) {
			bulk = ""
		}
		if !rootfs.Within(change.Path, within) {
			if !rootfs.Within(within, change.Path) {
				s.passed[cmp.Or(bulk, change.Path)] = true
			}
			return
		}
		s.total++
		switch {
		case bulk != "":
			s.passed[bulk] = true
			if s.bulk[bulk]++; s.bulk[bulk] <= foldAbove {
				s.minor = append(s.minor, change)
			}
			if change.Kind == "modified" && len(s.bulkEdits) < maxMinor {
				s.bulkEdits = append(s.bulkEdits, change)
			}
		case ignored == change.Path && within != change.Path:
			s.minor, s.passed[change.Path] = append(s.minor, change), true
		default:
			s.major = append(s.major, change)
			return
		}
		if len(s.rest) < maxChanges {
			s.rest = append(s.rest, change)
		}
	})
	if err != nil {
		return s, b.explain(err)
	}
	return s, nil
}

type changeList struct {
	Changes []nsjail.Change `json:"changes"`
	Total   int             `json:"total" jsonschema:"how many there are, of which at most 1000 are listed"`
	Omitted int             `json:"changes_omitted,omitempty" jsonschema:"how many are not listed"`
	Folded  []foldedFolder  `json:"folded,omitempty" jsonschema:"folders such as node_modules, with how many changes each has"`
	Kept    string          `json:"kept,omitempty" jsonschema:"the ID under which they are kept"`
}

func listChanges(_ context.Context, b *box, _ struct{}) (*sdk.CallToolResult, *changeList, error) {
	s, err := b.survey("/")
	if err != nil {
		return nil, nil, err
	}
	maps.DeleteFunc(s.bulk, func(_ string, count int) bool { return count <= foldAbove })
	s.minor = slices.DeleteFunc(s.minor, func(change nsjail.Change) bool {
		for dir := change.Path; len(dir) > 1; dir = path.Dir(dir) {
			if s.bulk[dir] > 0 {
				return true
			}
		}
		return false
	})
	if len(s.major) > maxChanges {
		s.major = byImportance(s.major)[:maxChanges]
	}
	list := &changeList{Changes: []nsjail.Change{}, Total: s.total, Folded: largestFolders(s.bulk)}
	list.Changes = append(append(list.Changes, s.major...), s.minor[:min(len(s.minor), maxMinor, maxChanges-len(s.major))]...)

	var text strings.Builder
	for _, change := range list.Changes {
		fmt.Fprintln(&text, change.Kind, report.Printable(change.Path))
	}
	unsaid := list.Total - len(list.Changes)
	for _, folded := range list.Folded {
		fmt.Fprintf(&text, "%d changes in %s/\n", folded.Changes, report.Printable(folded.Path))
		unsaid -= folded.Changes
	}
	if list.Total == 0 {
		text.WriteString(noChanges + "\n")
	} else if unsaid > 0 {
		fmt.Fprintf(&text, "and %d more\n", unsaid)
	}
	// The text is for a model. A program that reads the list gets all that fit, or else at least the edits.
	more := slices.DeleteFunc(s.bulkEdits, func(change nsjail.Change) bool { return slices.Contains(list.Changes, change) })
	if s.total <= maxChanges {
		list.Changes, more = list.Changes[:len(s.major)], s.rest
	}
	list.Changes = append(list.Changes, more[:min(len(more), maxChanges-len(list.Changes))]...)
	list.Omitted = list.Total - len(list.Changes)
	if b.server.policy.Keep {
		list.Kept = b.sandbox.Session.ID()
		text.WriteString("A person can review these changes with jailctl diff " + list.Kept + ".")
	}
	return textResult(text.String()), list, nil
}
