package transfer

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/snapshot"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
	"github.com/jail/jail/rootfs/workspace"
)

// A Freezer is a sandbox that can be held still.
type Freezer interface {
	sandbox.Interior
	// WhileFrozen calls use while no process in the sandbox can run.
	WhileFrozen(use func() error) error
}

// A Saver is the attachment that takes snapshots of a session.
type Saver struct {
	Plan *plan.Plan
	View *mounts.View
	// Each of these is nil if the session has none.
	Trees  *Trees
	Origin *Origin
	Image  *image.Image
}

func (*Saver) Open(*sandbox.Handles, *sandbox.Recorder) error { return nil }

func (*Saver) Finish(*sandbox.Exit) {}

// Save stores a sandbox's files under a name, in place of any snapshot that had it.
func (s *Saver) Save(name string, box Freezer) (err error) {
	if err := snapshot.CheckName(name); err != nil {
		return err
	}
	draft, err := snapshot.NewDraft()
	if err != nil {
		return err
	}
	defer func() { _ = draft.Close() }() // a later change to the store clears what this cannot
	w := &saving{Saver: s, info: &snapshot.Info{Summary: snapshot.Summary{Name: name, Session: s.Plan.ID}}}
	if w.dir, err = os.Open(draft.Tree); err != nil {
		return err
	}
	defer w.dir.Close()
	if err = w.prepare(); err == nil {
		err = s.Origin.walkSnapshot(func() error { return box.WhileFrozen(func() error { return w.copy(box.Scratch()) }) })
	}
	if err == nil {
		err = draft.Commit(w.info)
	}
	if slices.ContainsFunc([]error{unix.ENOSPC, unix.EDQUOT, unix.EOPNOTSUPP}, func(cause error) bool { return errors.Is(err, cause) }) {
		return fmt.Errorf("%w; free some space for %s, or set JAIL_HOME to a folder on a local disk", err, path.Dir(path.Dir(draft.Tree)))
	}
	return err
}

// A saving is one snapshot on its way into dir.
type saving struct {
	*Saver
	dir  *os.File
	info *snapshot.Info
	// parent is the folder of the snapshot that the session started from, if any.
	parent *os.File
}

// prepare does what needs no frozen sandbox.
func (w *saving) prepare() error {
	w.info.RootChanged = w.Plan.Setup.Root.WritableRoot
	for _, name := range w.View.Protected() {
		w.info.Protected = append(w.info.Protected, workspace.Text(name))
	}
	if o := w.Origin; o != nil {
		w.info.Protected = plan.AppendNew(w.info.Protected, o.protected...)
		if o.Snapshot != nil {
			w.parent, w.info.RootChanged = o.files, w.info.RootChanged || o.Snapshot.RootChanged
			w.info.Copies = slices.Clone(o.Snapshot.Copies)
		}
	}
	for _, tree := range w.View.Trees() {
		if tree.Input {
			w.info.Copies = plan.AppendNew(w.info.Copies, workspace.Text(tree.Place))
		}
	}
	if w.Image != nil {
		w.info.Image, w.info.ImageID = w.Image.Name, w.Image.ID()
		if err := w.Image.Pin(path.Join(w.dir.Name(), snapshot.ImagePin)); err != nil {
			return err
		}
	}
	trees := path.Join(w.dir.Name(), snapshot.TreesDir)
	return errors.Join(os.Mkdir(trees, 0o700), os.Chown(trees, w.Plan.Identity.UID, w.Plan.Identity.GID))
}

func (w *saving) flattener(place string) *workspace.Flattener {
	return &workspace.Flattener{UID: w.Plan.Identity.UID, GID: w.Plan.Identity.GID, Place: place}
}

func (w *saving) copy(scratch *os.File) error {
	var trees []*workspace.Tree
	if w.Trees != nil {
		w.Trees.walking.Lock()
		defer w.Trees.walking.Unlock()
		trees = w.Trees.run.Trees
	}
	if err := w.copyRoot(scratch); err != nil {
		return err
	}
	for _, tree := range trees {
		if err := w.copyTree(tree); err != nil {
			return err
		}
	}
	if w.parent == nil {
		return nil
	}
	// Changes that this session had no share for are passed on as they are.
	for i, tree := range w.Origin.trees {
		if tree.place == "" {
			layer := w.flattener(tree.root)
			layer.Lower = workspace.Layer{Base: w.parent, Path: tree.layer}
			if err := w.addTree(w.Origin.Snapshot.Trees[i], layer); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *saving) copyRoot(scratch *os.File) error {
	root, skeleton := w.flattener("/"), &workspace.Tree{Base: scratch, Path: rootfs.ScratchPath("")}
	root.Upper, root.Lower = workspace.Layer{Base: scratch, Path: skeleton.Path}, workspace.Layer{Base: w.parent, Path: snapshot.RootLayer}
	root.Skip, root.Opaque, root.Implied = w.View.SkeletonParts(func(place, text string) bool { return skeleton.Altered(place[1:], text) })
	// With --keep and --in, the working folder alone is on disk.
	if w.View.IsOnDisk(plan.WorkDir) && !w.Plan.Setup.Root.SkeletonOnDisk {
		root.Mounted = map[string]workspace.Layer{plan.WorkDir[1:]: {Base: w.Trees.layers, Path: rootfs.ScratchPath(plan.WorkDir)}}
	}
	return root.Into(w.dir, snapshot.RootLayer)
}

func (w *saving) copyTree(tree *workspace.Tree) error {
	root, name := tree.Root()
	record := snapshot.Tree{Root: root, Name: workspace.Text(name), Began: w.Trees.run.Began.UTC()}
	layer := w.flattener(tree.Place)
	if from := w.Origin.treeAt(tree.Place); from != nil {
		record.Began, record.Doubts = from.began, from.Doubts()
		if from.stacked {
			record.Doubts = from.doubts
			layer.Lower = workspace.Layer{Base: w.parent, Path: from.layer}
		}
	}
	if !tree.IsCopy() {
		layer.Upper, layer.Skip, layer.Implied = workspace.Layer{Base: tree.Base, Path: tree.Path}, tree.Skip, map[string]bool{"": true}
		return w.addTree(record, layer)
	}
	// A copy's changes become a layer, so that they can lie over the host's folder or be made again in a fresh copy.
	record.InRoot = tree.Path == rootfs.ScratchPath(tree.Place)
	changes, err := tree.Bequeath(w.Plan.Limits.DiskBytes)
	if err != nil || len(changes.Changes) == 0 {
		return err
	}
	trees, err := os.Open(path.Join(w.dir.Name(), snapshot.TreesDir))
	if err != nil {
		return err
	}
	defer trees.Close()
	to := &workspace.Tree{Source: string(root.Paths[0]), Base: trees, Path: path.Base(snapshot.TreeLayer(len(w.info.Trees)))}
	w.info.Trees = append(w.info.Trees, record)
	_, err = changes.WriteTo(to, layer.UID, layer.GID)
	return err
}

// addTree records a layer unless it comes out empty.
func (w *saving) addTree(record snapshot.Tree, layer *workspace.Flattener) error {
	name := snapshot.TreeLayer(len(w.info.Trees))
	if err := layer.Into(w.dir, name); err != nil {
		return err
	}
	if _, err := os.Lstat(path.Join(w.dir.Name(), name)); err == nil {
		w.info.Trees = append(w.info.Trees, record)
	}
	return nil
}
