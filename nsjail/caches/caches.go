// Package caches is the store of what --cache keeps, in the state folder.
//
// A cache is a stack of overlay layers in PROJECT/NAME/layers, and a manifest that
// lists them. A run writes to a private layer in runs/ID, and adds it to the stack
// when it ends. A listed layer never changes, so runs that overlap need not wait.
//
// It is not an API, and may change in any release. Use package nsjail.
package caches

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/workspace"
)

const (
	formatVersion = 1
	manifestName  = "cache.json"
	layersName    = "layers"
	runsName      = "runs"
)

// runs holds the private layers of the runs that are going, or were killed.
var runs = state.Folder{Kind: state.Caches.Kind, Name: path.Join(state.Caches.Name, runsName)}

type manifest struct {
	Version int            `json:"version"`
	Project workspace.Text `json:"project"`
	// Generation changes when the cache is emptied. A layer is of no use without those that it was written over.
	Generation int `json:"generation"`
	// Layers are topmost first.
	Layers []layer `json:"layers"`
}

// A layer is a folder, with a folder in it for each part of the cache that it changes.
type layer struct {
	ID    string `json:"id"`
	Bytes int64  `json:"bytes"`
	Names int64  `json:"names"`
}

// readManifest takes a missing or damaged manifest for that of an empty cache, since all in a cache can be made again.
func readManifest(dir string) (m manifest, err error) {
	text, err := os.ReadFile(path.Join(dir, manifestName))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return m, err
	}
	err = json.Unmarshal(text, &m)
	if m.Version > formatVersion {
		return m, fmt.Errorf("it has format %d, from a later jail; upgrade this one, or run jailctl cache rm %s", m.Version, path.Base(dir))
	}
	isLost := func(l layer) bool { return l.ID != path.Base(l.ID) || !isFolder(path.Join(dir, layersName, l.ID)) }
	if err != nil || slices.ContainsFunc(m.Layers, isLost) {
		m.Layers = nil
	}
	return m, nil
}

func (m manifest) write(dir string) error {
	m.Version = formatVersion
	name := path.Join(dir, manifestName)
	return workspace.ReplaceFile(name, name+".new", false, func(w io.Writer) error { return json.NewEncoder(w).Encode(m) })
}

func isFolder(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.IsDir()
}

func measure(name string) workspace.Usage {
	dir, err := os.Open(name)
	if err != nil {
		return workspace.Usage{}
	}
	defer dir.Close()
	return workspace.Measure(dir, workspace.Usage{Bytes: math.MaxInt64, Names: math.MaxInt64})
}

func projectKey(project string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(project))) }

// HasProject reports whether a folder has any cache of its own.
func HasProject(project string) bool {
	store, err := state.Caches.Path()
	return err == nil && isFolder(path.Join(store, projectKey(project)))
}

// Info describes a stored cache.
type Info struct {
	Name string `json:"name"`
	// Project is the folder that it belongs to.
	Project   string    `json:"project"`
	SizeBytes int64     `json:"size_bytes"`
	LastUsed  time.Time `json:"last_used"`
	InUse     bool      `json:"in_use"`
	dir       string
}

// BelongsTo also knows a cache whose manifest is lost, and with it the project's name.
func (i Info) BelongsTo(project string) bool {
	return path.Base(path.Dir(i.dir)) == projectKey(project)
}

// List returns the user's caches, by project and name.
func List() (list []Info, err error) {
	store, err := state.Caches.Path()
	if err != nil {
		return nil, err
	}
	projects, err := os.ReadDir(store)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, project := range projects {
		if project.Name() == runsName {
			continue
		}
		names, _ := os.ReadDir(path.Join(store, project.Name())) // it may just have been removed
		for _, name := range names {
			list = append(list, describe(path.Join(store, project.Name(), name.Name())))
		}
	}
	slices.SortFunc(list, func(a, b Info) int { return cmp.Or(cmp.Compare(a.Project, b.Project), cmp.Compare(a.Name, b.Name)) })
	return list, nil
}

func describe(dir string) Info {
	m, _ := readManifest(dir) // one that cannot be read is still listed, so that it can be removed
	info := Info{Name: path.Base(dir), Project: string(m.Project), dir: dir}
	for _, l := range m.Layers {
		info.SizeBytes += l.Bytes
	}
	if stat, err := os.Stat(dir); err == nil { // each run replaces the manifest
		info.LastUsed = stat.ModTime().UTC()
	}
	lock, err := workspace.Lock(dir, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		workspace.Unlock(lock)
	}
	info.InUse = errors.Is(err, unix.EWOULDBLOCK)
	return info
}

var ErrBusy = errors.New("a run or session is using it; end that first")

// Remove removes a cache that [List] returned, unless it is in use.
func Remove(cache Info) error {
	lock, err := workspace.Lock(cache.dir, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrBusy
	} else if err != nil {
		return err
	}
	defer workspace.Unlock(lock)
	// No later run may take a half-deleted layer for a whole one.
	if err := os.RemoveAll(path.Join(cache.dir, manifestName)); err != nil {
		return err
	}
	err = workspace.Remove(cache.dir)
	_ = os.Remove(path.Dir(cache.dir)) // it stays while the project has other caches
	return err
}

// ClaimRun makes and locks the folder for a run's private layers; release removes it.
// It first removes those of killed runs.
func ClaimRun(id string) (dir *os.File, release func(), err error) {
	if _, err := state.Caches.Make(); err != nil {
		return nil, nil, err
	}
	return kept.Claim(runs, id)
}

// Sweep removes what killed runs wrote to their caches, and returns its size. With dryRun it only measures.
func Sweep(dryRun bool) (bytes int64) {
	dir, err := runs.Path()
	if err != nil {
		return 0
	}
	// ClaimRun holds this lock between making a folder and locking it.
	all, err := workspace.Lock(dir, unix.LOCK_EX)
	if err != nil {
		return 0
	}
	defer workspace.Unlock(all)
	eachUnlocked(dir, func(name string) {
		bytes += measure(name).Bytes
		if !dryRun {
			_ = workspace.Remove(name)
		}
	})
	return bytes
}

// eachUnlocked visits the folders in dir that no run holds, and holds each meanwhile.
func eachUnlocked(dir string, visit func(name string)) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if lock, err := workspace.Lock(path.Join(dir, entry.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			visit(lock.Name())
			workspace.Unlock(lock)
		}
	}
}
