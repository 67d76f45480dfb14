// Package storage measures all that jail stores, and frees what is safe to free.
//
// It is not an API, and may change in any release. Use package nsjail.
package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/caches"
	"github.com/jail/jail/nsjail/internal/control"
	"github.com/jail/jail/nsjail/internal/packaged"
	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/nsjail/kernels"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/store"
	"github.com/jail/jail/rootfs/workspace"
)

// Options say what to free. What a killed process left goes whatever its age.
type Options struct {
	// OlderThan spares what was written more recently.
	OlderThan time.Duration
	DryRun    bool
	// Discard, if set, drops the kept changes of a run. If it is nil they stay.
	Discard func(id string) error
}

// A Usage is that of one of jail's folders.
type Usage struct {
	Kind string `json:"kind"`
	Path string `json:"path"`
	// SizeBytes is the disk space that it took beforehand. FreedBytes is how much of that went, or would in a dry run.
	SizeBytes  int64 `json:"size_bytes"`
	FreedBytes int64 `json:"freed_bytes"`
	// Note says what stays, and how to remove it.
	Note string `json:"note"`
}

// kinds has every folder of package state. A snapshot keeps its image, so snapshots come first.
var kinds = []struct {
	folder state.Folder
	// prune is nil where everything stays.
	prune func(*pruner) error
	note  string
}{
	{state.Kept, (*pruner).changes, "changes not yet applied; --kept frees them"},
	{state.Pending, (*pruner).pending, "changes of live runs, and of killed ones, which --kept frees"},
	{state.Partial, (*pruner).leftovers, "changes that are being stored"},
	{state.Layers, (*pruner).leftovers, "files of live runs"},
	{state.Caches, (*pruner).caches, "caches that are in use or recent"},
	{state.Snapshots, unnamed("snapshot"), "remove with jailctl snapshot rm"},
	{state.Images, unnamed("image"), "remove with jailctl image rm"},
	{state.Kernels, unnamed("kernel"), "remove with jailctl kernel rm"},
	{state.UnpackedKernels, (*pruner).unpackedKernels, "copies of the kernels that are installed"},
	{state.Packaged, (*pruner).packaged, "the copy of /etc and /var that runs use"},
	{state.Filters, (*pruner).files, "recently compiled profiles"},
	{state.Modules, (*pruner).files, "recently compiled modules"},
	{state.Log, nil, "rotates by itself"},
	{state.Trees, nil, "keeps secrets hidden and planted links refused"},
	{state.Sessions, (*pruner).sockets, "sockets of live sessions"},
}

// Prune tells report of each folder in turn. A failure in one does not stop the others.
func Prune(options Options, report func(Usage)) (failed error) {
	for _, kind := range kinds {
		dir, err := kind.folder.Path()
		if err != nil {
			return err
		}
		p := &pruner{Options: options, folder: kind.folder, Usage: Usage{Kind: kind.folder.Name, Path: dir, SizeBytes: measureIn(dir), Note: kind.note}}
		if info, err := os.Stat(dir); err != nil {
			p.fail(err)
		} else if uid := info.Sys().(*syscall.Stat_t).Uid; int(uid) != os.Geteuid() { // who could swap a folder in it for a symlink
			p.fail(fmt.Errorf("%s belongs to uid %d; run prune as that user", dir, uid))
		} else if kind.prune != nil {
			p.fail(kind.prune(p))
		}
		p.FreedBytes, failed = min(p.FreedBytes, p.SizeBytes), errors.Join(failed, p.failed)
		report(p.Usage)
	}
	return failed
}

// A pruner works on one folder.
type pruner struct {
	Options
	Usage
	folder state.Folder
	failed error
}

// fail ignores what is missing, since another process may have removed it first.
func (p *pruner) fail(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		p.failed = errors.Join(p.failed, fmt.Errorf("%s: %w", p.Kind, err))
	}
}

// free counts what remove, unless this is a dry run, takes away.
func (p *pruner) free(bytes int64, remove func() error) {
	if !p.DryRun {
		if err := remove(); err != nil {
			p.fail(err)
			return
		}
	}
	p.FreedBytes += bytes
}

func (p *pruner) isOld(written time.Time) bool {
	return p.OlderThan == 0 || time.Since(written) >= p.OlderThan
}

// eachOld visits the folder's entries of one type, where 0 is a regular file.
func (p *pruner) eachOld(kind fs.FileMode, visit func(name string)) error {
	entries, err := os.ReadDir(p.Path)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Type() == kind && p.isOld(info.ModTime()) {
			visit(path.Join(p.Path, entry.Name()))
		}
	}
	return err
}

// files are read whole, or through a descriptor, so no run misses one that goes.
func (p *pruner) files() error {
	return p.eachOld(0, func(name string) { p.free(measure(name), func() error { return os.Remove(name) }) })
}

func (p *pruner) leftovers() error {
	return kept.EachLeftover(p.folder, func(dir string) {
		p.free(measure(dir), func() error { return workspace.Remove(dir) })
	})
}

func (p *pruner) changes() error {
	if p.Discard == nil {
		return nil
	}
	return p.eachOld(fs.ModeDir, func(dir string) {
		// A live run holds this lock, as does a diff or an apply. Discard takes it again.
		if lock, err := workspace.Lock(dir, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			workspace.Unlock(lock)
			if p.folder == state.Kept || kept.MayHaveChanges(dir) {
				p.free(measure(dir), func() error { return p.Discard(path.Base(dir)) })
			}
		}
	})
}

func (p *pruner) pending() error { return errors.Join(p.leftovers(), p.changes()) }

func (p *pruner) caches() error {
	p.FreedBytes += caches.Sweep(p.DryRun)
	list, err := caches.List()
	for _, cache := range list {
		if !cache.InUse && p.isOld(cache.LastUsed) {
			p.free(cache.SizeBytes, func() error { return caches.Remove(cache) })
		}
	}
	return err
}

// unnamed prunes a store of what killed imports and saves left, and of what lost its name while it was in use.
func unnamed(kind string) func(*pruner) error {
	return func(p *pruner) error {
		s := store.Store{Dir: p.Path, Kind: kind}
		garbage, err := s.LockGarbage()
		var bytes int64
		for _, tree := range garbage {
			bytes += measure(tree.Name())
			workspace.Unlock(tree)
		}
		p.free(bytes, s.Sweep)
		return err
	}
}

func (p *pruner) packaged() error {
	return packaged.EachStale(func(dir string, remove func() error) {
		if info, err := os.Lstat(dir); err == nil && p.isOld(info.ModTime()) {
			p.free(measure(dir), remove)
		}
	})
}

func (p *pruner) unpackedKernels() error {
	return errors.Join(unnamed("kernel")(p), kernels.EachUnpacked(func(tree string, isCurrent bool, remove func() error) {
		if info, err := os.Lstat(tree); err == nil && !isCurrent && p.isOld(info.ModTime()) {
			p.free(measure(tree), remove)
		}
	}))
}

// sockets asks each session to describe itself, which removes the socket of one that was killed.
func (p *pruner) sockets() error {
	if !p.DryRun {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_, _ = control.List(ctx) // one that is suspended does not answer, and a socket takes no space
	}
	return nil
}

// measure returns the disk space of the files at a path. Unlike [workspace.Measure] it changes
// no mode, since a live run may own them, and so it misses those in a folder that cannot be read.
func measure(name string) (bytes int64) {
	_ = filepath.WalkDir(name, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			bytes += stat.Blocks * 512 / max(int64(stat.Nlink), 1)
		}
		return nil
	})
	return bytes
}

// measureIn follows a symlink at dir, as when images were moved to another disk.
func measureIn(dir string) int64 { return measure(dir + "/") }
