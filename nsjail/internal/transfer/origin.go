package transfer

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/nsjail/snapshot"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/image"
	"github.com/jail/jail/rootfs/workspace"
)

// An Origin is what --from names: a snapshot, or an earlier run's kept changes.
type Origin struct {
	// Snapshot is nil for kept changes.
	Snapshot *snapshot.Snapshot
	// name is the snapshot's, or the run's ID.
	name string
	keep bool
	view *mounts.View

	trees     []*originTree
	protected []workspace.Text
	// files is the snapshot's folder, or the kept changes' data.
	files  *os.File
	unlock func()
}

// An originTree is an origin's changes to one host folder.
type originTree struct {
	// root is that folder. only, if set, is the one name in it that they touch.
	root, only string
	began      time.Time
	// layer is a snapshot's. Its changes are listed only if they are to be copied.
	layer string
	workspace.Inheritance
	// place is where this sandbox has the tree, or "". stacked says that the layer is mounted there, and not copied.
	place   string
	stacked bool
}

// FindOrigin prefers a snapshot to a run whose ID starts with its name. keep is the policy's.
func FindOrigin(name string, keep bool) (*Origin, error) {
	found, err := snapshot.Find(name)
	if err == nil {
		return &Origin{Snapshot: found, name: name, keep: keep, protected: found.Protected}, nil
	} else if !errors.Is(err, snapshot.ErrNone) {
		return nil, err
	}
	id, notKept := kept.Find(name)
	switch {
	case notKept == nil:
		return &Origin{name: id, keep: keep}, nil
	case name == kept.LastName:
		return nil, notKept
	case strings.Trim(name, "0123456789abcdef") == "":
		return nil, fmt.Errorf("%w; and %w", err, notKept)
	}
	return nil, err
}

// Image returns the image that the snapshot was taken on, unless the caller has named another that will do. It is nil for none.
func (o *Origin) Image(named string) (*image.Image, error) {
	s := o.Snapshot
	switch {
	case s == nil, named != "" && !s.RootChanged:
		return nil, nil
	case named != "" && named != s.Image:
		return nil, fmt.Errorf("the snapshot has changes to another root than the image %s; drop --image", named)
	case s.ImageID == "":
		return nil, nil
	}
	store, err := state.Images.Path()
	if err != nil {
		return nil, err
	}
	return image.Store(store).Read(s.ImageID, s.Image+" that it was taken on")
}

// Plan stacks a snapshot's layers. It follows every step that adds a mount.
func (o *Origin) Plan(e *mounts.Editor) error {
	if o.Snapshot == nil {
		e.Plan.Note("the shares and copies start with the changes that run " + o.name + " kept")
		return nil
	}
	e.Plan.Note("the files start as in the snapshot " + o.name)
	e.Protect(o.Snapshot.Dir)
	for i, tree := range o.Snapshot.Trees {
		o.trees = append(o.trees, &originTree{root: tree.Root.Find(), only: string(tree.Name), began: tree.Began, layer: snapshot.TreeLayer(i)})
	}
	planned := e.Trees()
	o.match(planned)
	for _, tree := range o.trees {
		i := slices.IndexFunc(planned, func(t mounts.Tree) bool { return t.Place == tree.place })
		// Kept changes must outlive the snapshot, so with --keep they are copied from it.
		if tree.stacked = i >= 0 && planned[i].UpperPath != "" && !o.keep; tree.stacked {
			if err := e.StackOnTree(planned[i], path.Join(o.Snapshot.Dir, tree.layer)); err != nil {
				return err
			}
		} else if i < 0 && o.keep {
			return tree.unshared()
		} else if i < 0 {
			e.Plan.Warn("--from " + o.name + ": " + tree.unshared().Error())
		}
	}
	return e.StackOnRoot(path.Join(o.Snapshot.Dir, snapshot.RootLayer), o.Snapshot.RootChanged)
}

// match gives each planned tree the first unused changes that suit it. Single files choose first, since a folder suits theirs too.
func (o *Origin) match(planned []mounts.Tree) {
	for _, isFolder := range []bool{false, true} {
		for _, tree := range planned {
			source := tree.Source.Path
			i := slices.IndexFunc(o.trees, func(t *originTree) bool {
				return t.place == "" && (isFolder && source == t.root || !isFolder && t.only != "" && source == path.Join(t.root, t.only))
			})
			if i >= 0 && tree.Source.IsDir() == isFolder {
				o.trees[i].place = tree.Place
			}
		}
	}
}

func (t *originTree) unshared() error {
	return fmt.Errorf("it has changes to %s, which show only in a --cow share or an --in copy of it; add --cow %[1]s", t.root)
}

// Attachment returns the origin as an attachment of a sandbox with a view. It must be opened before the [Trees].
func (o *Origin) Attachment(view *mounts.View) sandbox.Attachment {
	o.view = view
	return o
}

func (o *Origin) Open(_ *sandbox.Handles, recorder *sandbox.Recorder) (err error) {
	if o.Snapshot == nil {
		err = o.readKept(recorder)
	} else if o.unlock, err = o.Snapshot.Lock(); err == nil {
		o.files, err = os.Open(o.Snapshot.Dir)
	}
	return o.failed(err)
}

func (o *Origin) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("--from %s: %w", o.name, err)
}

func (o *Origin) readKept(recorder *sandbox.Recorder) error {
	manifest, data, err := kept.Read(o.name)
	if err != nil {
		return err
	}
	o.files, o.protected = data, manifest.Protected
	for _, stored := range manifest.Trees {
		tree := &originTree{root: string(stored.Root), began: manifest.Began}
		tree.Changes, tree.Open = stored.Changes, func(node *workspace.Node) (io.ReadCloser, error) {
			return io.NopCloser(io.NewSectionReader(data, *node.At, node.Size)), nil
		}
		if stored.Anchor != nil && len(stored.Anchor.Paths) > 0 {
			tree.root = stored.Anchor.Find()
		}
		if stored.Incomplete {
			recorder.Warn("--from " + o.name + ": that run could not keep all its changes to " + tree.root)
		}
		if len(tree.Changes) == 0 {
			continue
		}
		// Each folder comes with all that it holds, so the first and the last change tell.
		first, _, _ := strings.Cut(string(tree.Changes[0].Path), "/")
		if last, _, _ := strings.Cut(string(tree.Changes[len(tree.Changes)-1].Path), "/"); first == last {
			tree.only = first
		}
		o.trees = append(o.trees, tree)
	}
	o.match(o.view.Trees())
	if i := slices.IndexFunc(o.trees, func(t *originTree) bool { return t.place == "" }); i >= 0 {
		return o.trees[i].unshared()
	}
	return nil
}

// treeAt returns the changes for the tree at a place, or nil. The origin may be nil.
func (o *Origin) treeAt(place string) *originTree {
	if o != nil {
		if i := slices.IndexFunc(o.trees, func(t *originTree) bool { return t.place == place }); i >= 0 {
			return o.trees[i]
		}
	}
	return nil
}

// walkSnapshot lets one process at a time walk the snapshot, since a walk may change modes for a moment.
func (o *Origin) walkSnapshot(walk func() error) error {
	if o == nil || o.Snapshot == nil {
		return walk()
	}
	lock, err := workspace.Lock(path.Join(o.Snapshot.Dir, snapshot.TreesDir), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer workspace.Unlock(lock)
	return walk()
}

// inherit writes to a tree's copy or upper layer the changes that it starts with, if they are not stacked.
func (t *Trees) inherit(tree *workspace.Tree) error {
	o := t.Origin
	from := o.treeAt(tree.Place)
	if from == nil || from.stacked {
		return nil
	}
	err := o.walkSnapshot(func() (err error) {
		if from.layer != "" {
			if from.Inheritance, err = workspace.ReadLayer(workspace.Layer{Base: o.files, Path: from.layer}, from.root, from.began); err != nil {
				return err
			}
		}
		if limit := t.Plan.Limits.DiskBytes; limit > 0 && from.Bytes() > limit {
			return unix.ENOSPC
		}
		skipped, err := from.WriteTo(tree, t.Plan.Identity.UID, t.Plan.Identity.GID)
		t.recorder.Warn(skipped...)
		return err
	})
	if errors.Is(err, unix.ENOSPC) {
		err = fmt.Errorf("its changes to %s do not fit in the scratch space of %d bytes; raise --disk", from.root, t.Plan.Limits.DiskBytes)
	}
	return o.failed(err)
}

func (o *Origin) Finish(*sandbox.Exit) {
	o.files.Close()
	if o.unlock != nil {
		o.unlock()
	}
}
