package workspace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

// A Run is all that it takes to turn a sandbox's trees into changes. It can be
// written down, so that another process can do so if the first is killed.
type Run struct {
	ID    string
	Began time.Time
	// Protected is for the [Manifest].
	Protected []string
	// MaxBytes is the run's disk limit, or 0.
	MaxBytes int64
	Trees    []*Tree
	// CutLog, if set, has the lines of [LogCut].
	CutLog *os.File
	// CutPrefix is the host path of the scratch folder, in a run with no namespaces.
	// Such a program has no root of its own, so the paths in CutLog start with this.
	CutPrefix string
	// Live says that another process has the run, and that its program may be writing. No mode is
	// changed then, so what cannot be read is left out: putting a mode back could undo the program's chmod.
	Live bool
	// ExcludesFile returns git's core.excludesFile for a repository. Without it, no change is marked as ignored.
	ExcludesFile func(gitDir, commonDir string) string
}

// Compare calls each with every change, each folder before what it holds. With
// a keeper it also stores what review needs. The run may still be going on.
func (r *Run) Compare(keeper *Keeper, each func(root string, change Change)) (skipped []string, err error) {
	cuts := readCuts(r.CutLog, r.CutPrefix)
	for _, tree := range r.Trees {
		c := &comparison{Tree: tree, began: r.Began.UnixNano(), live: r.Live, excludesFile: r.ExcludesFile, keeper: keeper, cuts: cuts, each: each}
		err = errors.Join(err, c.run())
		// A skipped socket or pipe is worth reporting only if the changes are kept.
		if keeper != nil || c.incomplete {
			skipped = append(skipped, c.omitted.list()...)
		}
		skipped = append(skipped, c.withheld...)
	}
	return skipped, err
}

// runVersion is that of a written Run, and of its baselines.
const runVersion = 1

type storedRun struct {
	Version   int          `json:"version"`
	ID        string       `json:"id"`
	Began     time.Time    `json:"began"`
	Protected []Text       `json:"protected"`
	MaxBytes  int64        `json:"max_bytes"`
	Trees     []storedTree `json:"trees"`
}

type storedTree struct {
	Source Text           `json:"source"`
	Root   Anchor         `json:"root"`
	Place  Text           `json:"place"`
	Git    bool           `json:"git,omitempty"`
	Path   Text           `json:"path"`
	Skip   []Text         `json:"skip,omitempty"`
	Hidden []Text         `json:"hidden,omitempty"`
	Copied map[Text]*Node `json:"copied,omitempty"`
	// Ignore and Exclude are what is left out.
	Ignore    *ignoreRules    `json:"ignore,omitempty"`
	Exclude   []Text          `json:"exclude,omitempty"`
	Inherited map[Text]Change `json:"inherited,omitempty"`
}

// Write describes a run whose trees all have one Base.
func (r *Run) Write(w io.Writer) error {
	stored := storedRun{Version: runVersion, ID: r.ID, Began: r.Began.UTC(), Protected: convert[Text](r.Protected), MaxBytes: r.MaxBytes}
	for _, t := range r.Trees {
		stored.Trees = append(stored.Trees, storedTree{
			Source: Text(t.Source), Root: t.root, Place: Text(t.Place), Git: t.Git, Path: Text(t.Path),
			Skip: convert[Text](slices.Sorted(maps.Keys(t.Skip))), Hidden: convert[Text](t.Hidden), Copied: t.copied,
			Ignore: t.ignore, Exclude: convert[Text](t.exclude), Inherited: t.inherited,
		})
	}
	return json.NewEncoder(w).Encode(stored)
}

// ReadRun reads what [Run.Write] wrote, of trees beneath base.
func ReadRun(from io.Reader, base *os.File) (*Run, error) {
	var stored storedRun
	if err := json.NewDecoder(from).Decode(&stored); stored.Version > runVersion {
		return nil, fmt.Errorf("their format is version %d and this jailctl reads up to %d; upgrade it", stored.Version, runVersion)
	} else if err != nil {
		return nil, err
	}
	r := &Run{ID: stored.ID, Began: stored.Began, Protected: convert[string](stored.Protected), MaxBytes: stored.MaxBytes}
	for _, tree := range stored.Trees {
		t := &Tree{
			Source: string(tree.Source), root: tree.Root, Place: string(tree.Place), Git: tree.Git,
			Base: base, Path: string(tree.Path), Skip: map[string]bool{}, Hidden: convert[string](tree.Hidden),
			ignore: tree.Ignore, exclude: convert[string](tree.Exclude), inherited: tree.Inherited,
		}
		for _, path := range tree.Skip {
			t.Skip[string(path)] = true
		}
		if len(t.root.Paths) == 0 || !t.restoreCopied(tree.Copied) || t.ignore != nil && t.ignore.restore() != nil {
			return nil, fmt.Errorf("the record of %q is malformed", t.Source)
		}
		r.Trees = append(r.Trees, t)
	}
	return r, nil
}

// restoreCopied reports whether every node is there, and so is its folder.
func (t *Tree) restoreCopied(nodes map[Text]*Node) (ok bool) {
	if len(nodes) > 0 {
		t.copied, t.copiedNames = nodes, map[string][]string{}
	}
	for path, node := range nodes {
		slash := strings.LastIndexByte(string(path), '/')
		folder, name := string(path[:max(slash, 0)]), string(path[slash+1:])
		if node == nil || nodes[Text(folder)] == nil {
			return false
		} else if path != "" {
			t.copiedNames[folder] = append(t.copiedNames[folder], name)
		}
	}
	return true
}

// WriteBaselines stores what [Tree.ReadBaseline] found.
func (r *Run) WriteBaselines(w io.Writer) error {
	baselines := make([]baseline, len(r.Trees))
	for i, t := range r.Trees {
		baselines[i] = t.baseline
	}
	return json.NewEncoder(w).Encode(baselines)
}

// ReadBaselines ignores a half-written file. With no baseline, any file that
// the host touched during the run counts as a conflict, which is safe.
func (r *Run) ReadBaselines(from io.Reader) {
	var baselines []baseline
	if json.NewDecoder(from).Decode(&baselines) == nil && len(baselines) == len(r.Trees) {
		for i, t := range r.Trees {
			t.baseline = baselines[i]
		}
	}
}
