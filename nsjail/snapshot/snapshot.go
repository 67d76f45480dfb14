// Package snapshot is the store of snapshots: the files of a session, as layers for overlayfs.
//
// Each is a tree of a [store.Store]:
//
//	snapshot.json  its Info
//	root/          the scratch folders, and any changes to the root
//	trees/N/       the changes to each --cow share and --in copy
//	image          a hard link to the record of its image, which keeps that in the store
//
// It is not an API, and may change in any release. Use package nsjail.
package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/image"
	"github.com/jail/jail/rootfs/store"
	"github.com/jail/jail/rootfs/workspace"
)

const version = 1

// The parts of a snapshot's folder.
const (
	RootLayer = "root"
	TreesDir  = "trees"
	ImagePin  = "image"
)

// TreeLayer is the layer of the tree at an index of [Info.Trees].
func TreeLayer(index int) string { return TreesDir + "/" + strconv.Itoa(index) }

// A Summary is what a listing says of a snapshot.
type Summary struct {
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	// Session is the ID of the one that it was taken from.
	Session   string `json:"session"`
	SizeBytes int64  `json:"size_bytes"`
	Files     int64  `json:"files"`
	// Image is the name that the session's image had.
	Image string `json:"image,omitempty"`
}

// Info is a snapshot's record.
type Info struct {
	Version int `json:"version"`
	Summary
	ImageID string `json:"image_id,omitempty"`
	// RootChanged says that the root layer has more than scratch folders, and so suits no other root.
	RootChanged bool `json:"root_changed,omitempty"`
	// Protected is as in kept changes.
	Protected []workspace.Text `json:"protected,omitempty"`
	Trees     []Tree           `json:"trees,omitempty"`
	Samples   []Sample         `json:"samples"`
}

// A Tree says what a layer changes.
type Tree struct {
	// Root is a host folder. Name is set if the session had only that file of it.
	Root workspace.Anchor `json:"root"`
	Name workspace.Text   `json:"name,omitempty"`
	// Began is when a program first saw it. What the host has changed since is a conflict.
	Began time.Time `json:"began"`
}

// A Snapshot is one that is stored.
type Snapshot struct {
	Info
	Dir string
}

// Store returns the store, which may not exist yet.
func Store() (store.Store, error) {
	dir, err := state.Snapshots.Path()
	return store.Store{Dir: dir, Kind: "snapshot"}, err
}

// CheckName also refuses what --from would take for a run.
func CheckName(name string) error {
	s, err := Store()
	if err != nil {
		return err
	} else if name == kept.LastName || len(name) == 16 && strings.Trim(name, "0123456789abcdef") == "" {
		return fmt.Errorf("%s cannot name a snapshot, since it could name a run; choose another", name)
	}
	return s.CheckName(name)
}

// ErrNone is wrapped by the error for a name that no snapshot has.
var ErrNone = errors.New("there is no snapshot")

func none(name string) error {
	return fmt.Errorf("%w %s; jailctl snapshot ls lists them", ErrNone, name)
}

// Find reads the record of the snapshot that has a name now.
func Find(name string) (*Snapshot, error) {
	s, err := Store()
	if err != nil {
		return nil, err
	} else if CheckName(name) != nil {
		return nil, none(strconv.Quote(name))
	}
	found := new(Snapshot)
	if found.Dir, err = s.Find(name); errors.Is(err, fs.ErrNotExist) {
		return nil, none(name)
	}
	var text []byte
	if err == nil {
		text, err = os.ReadFile(s.Record(found.Dir))
	}
	if err == nil {
		err = json.Unmarshal(text, &found.Info)
	}
	found.Name = name
	if found.Version > version {
		return nil, fmt.Errorf("the snapshot %s is in format %d, from a later release; upgrade jail", name, found.Version)
	} else if err == nil {
		err = found.validate()
	}
	if err != nil {
		return nil, found.damaged(err)
	}
	return found, nil
}

func (s *Snapshot) validate() error {
	if s.Version < 1 || len(s.Samples) == 0 || strings.ContainsAny(s.ImageID, "/.") {
		return errors.New("its record is malformed")
	}
	layers := []string{RootLayer}
	for i, tree := range s.Trees {
		if len(tree.Root.Paths) == 0 {
			return errors.New("its record is malformed")
		}
		layers = append(layers, TreeLayer(i))
	}
	for _, layer := range layers {
		if info, err := os.Lstat(path.Join(s.Dir, layer)); err != nil || !info.IsDir() {
			return errors.New("it lacks the folder " + layer)
		}
	}
	return nil
}

func (s *Snapshot) damaged(cause error) error {
	return fmt.Errorf("the snapshot %s is damaged (%w); save it again, or remove it with jailctl snapshot rm", s.Name, cause)
}

// Lock keeps the snapshot's files in place until release is called, and refuses it if its samples show damage.
func (s *Snapshot) Lock() (release func(), err error) {
	trees, _ := Store() // Find has had it
	unlock, err := trees.Lock(s.Dir, s.Name)
	if err != nil {
		return nil, err
	}
	release = func() {
		unlock()
		if now, _ := trees.Find(s.Name); now != s.Dir { // it was removed or replaced meanwhile
			_ = Sweep() // the next change to the store clears what this cannot
		}
	}
	if err := s.checkSamples(); err != nil {
		release()
		return nil, s.damaged(err)
	}
	return release, nil
}

// Remove takes away a snapshot's name, damaged or not. Its files stay while a sandbox uses them.
func Remove(name string) error {
	s, err := Store()
	if err == nil {
		err = s.Remove(name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return none(name)
	} else if err != nil {
		return err
	}
	return Sweep()
}

// Sweep removes the snapshots that have no name and no user, and then the images that only they kept.
func Sweep() error {
	s, err := Store()
	if err != nil {
		return err
	}
	images, _ := state.Images.Path()
	return errors.Join(s.Sweep(), image.Store(images).Trees().Sweep())
}

// A Draft is a snapshot that is being saved, in its Tree.
type Draft struct{ *store.Draft }

func NewDraft() (Draft, error) {
	if _, err := state.Snapshots.Make(); err != nil {
		return Draft{}, err
	}
	s, _ := Store()
	draft, err := s.NewDraft()
	return Draft{draft}, err
}

// Commit completes a record, and gives the draft its name once all of it is on disk.
func (d Draft) Commit(info *Info) error {
	info.Version, info.Created = version, time.Now().UTC().Truncate(time.Second)
	if err := info.survey(d.Tree); err != nil {
		return err
	}
	text, _ := json.Marshal(info) // none of its fields can fail
	if err := d.WriteRecord(text); err != nil {
		return err
	} else if err := d.Sync(); err != nil {
		return err
	}
	return d.Draft.Commit(info.Name)
}
