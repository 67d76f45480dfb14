package mounts

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/nsjail/state"
)

// A Guard does for the planned mounts what takes a change to the host: it makes
// the folders that must exist to be mounted on, records the trees that the program
// could change, and afterwards undoes what no mount could prevent.
type Guard struct {
	stateDirs []string
	caches    []state.Folder
	records   []newRecord
	watched   []*watchedFolder
	recorder  *sandbox.Recorder
}

type newRecord struct {
	store treerecord.Store
	top   string
	facts []treerecord.Fact
}

// A watchedFolder has names that decide what git executes, and that are absent or symlinks.
type watchedFolder struct {
	dir string
	// links has each name's symlink text, which is empty for one that is absent.
	links map[string]string
	// file is held open, since the host may rename a folder above it, and the program may lock one.
	file   *os.File
	before os.FileInfo
}

func (v *View) Guard() *Guard { return &v.guard }

func (g *Guard) Open(_ *sandbox.Handles, recorder *sandbox.Recorder) (err error) {
	g.recorder = recorder
	for _, dir := range g.stateDirs {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	for _, w := range g.watched {
		w.file, err = os.OpenFile(w.dir, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err == nil {
			w.before, err = w.file.Stat()
		}
		if err != nil {
			return fmt.Errorf("protect git's hooks and config: %w", err)
		}
	}
	for _, record := range g.records {
		g.store(record)
	}
	for _, cache := range g.caches {
		if _, err := cache.Make(); err != nil {
			return err
		}
	}
	return nil
}

// store writes a record. A failure is only a warning, and the run goes on.
func (g *Guard) store(record newRecord) {
	forgotten := 0
	_, err := state.Trees.Make()
	if err == nil {
		forgotten, err = record.store.Add(record.top, record.facts)
	}
	if err != nil {
		g.recorder.Unconfine(unrecordedWarning(record.top) + err.Error())
		g.recorder.Warn(unrecordedWarning(record.top) + err.Error())
	}
	if forgotten > 0 {
		g.recorder.Warn(fmt.Sprintf("jail remembers %d folders that a program could change, so it has forgotten the %d with the least to hide", treerecord.MaxRecords, forgotten))
	}
}

// Finish puts the watched names back as they were.
func (g *Guard) Finish(*sandbox.Exit) {
	for _, w := range g.watched {
		if w.before == nil {
			continue
		}
		dir := fmt.Sprint("/proc/self/fd/", w.file.Fd())
		if info, err := w.file.Stat(); err == nil && info.Mode()&0o700 != 0o700 && info.Mode() != w.before.Mode() {
			_ = os.Chmod(dir, w.before.Mode())
		}
		for name, link := range w.links {
			g.restoreName(path.Join(dir, name), path.Join(w.dir, name), link)
		}
		w.file.Close()
	}
}

// restoreName renames aside whatever the program put at a name that was absent or a symlink,
// and puts the symlink back. Every process is dead, so nothing races with it.
func (g *Guard) restoreName(name, knownAs, link string) {
	if now, _ := os.Readlink(name); link != "" && now == link {
		return
	}
	aside := fmt.Sprintf("%s.held-%08x", name, rand.Uint32())
	if _, err := os.Lstat(name); !os.IsNotExist(err) {
		if err := unix.Rename(name, aside); err != nil {
			g.recorder.Warn(fmt.Sprintf("%s may have been planted, and decides what git executes; check it before you run git there (%v)", knownAs, err))
			return
		}
		g.recorder.Warn(knownAs + " appeared during the run, and decides what git executes; it is now " + path.Base(aside) + ", for you to review")
	}
	if link != "" {
		if err := unix.Symlink(link, name); err != nil {
			g.recorder.Warn(fmt.Sprintf("restore the link %s, which git follows: %v", knownAs, err))
		}
	}
}
