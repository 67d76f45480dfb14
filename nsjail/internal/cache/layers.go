package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/caches"
	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs"
)

// Layers is the attachment that stacks each cache's layers, holds what the program
// writes to the disk limit, and afterwards stores it. From the top, a part's layers are
// the run's own, those of earlier runs, one that hides what is left out, and the caller's cache.
type Layers struct {
	*Set
	Plan *plan.Plan

	recorder *sandbox.Recorder
	// dir holds NAME/PART for each part, until release.
	dir     *os.File
	release func()
	stored  []*caches.Cache
	disk    *limits.Disk
}

// Open fills in the plan's layers. Planning cannot know them: they are made or locked here.
func (l *Layers) Open(_ *sandbox.Handles, recorder *sandbox.Recorder) (err error) {
	l.recorder = recorder
	if l.dir, l.release, err = caches.ClaimRun(l.Plan.ID); err != nil {
		return fmt.Errorf("--cache: %w", err)
	}
	for _, c := range l.caches {
		if err := l.open(c); err != nil {
			return fmt.Errorf("--cache %s: %w", c.name, err)
		}
	}
	return nil
}

func (l *Layers) partDir(c planned, p part) string { return path.Join(l.dir.Name(), c.name, p.name) }

func (l *Layers) open(c planned) error {
	stored, err := caches.Open(l.project, c.name)
	if err != nil {
		return err
	}
	l.stored = append(l.stored, stored)
	root := &l.Plan.Setup.Root
	for _, p := range c.parts {
		dir := l.partDir(c, p)
		if err := l.makePart(dir, p); err != nil {
			return err
		}
		for i, name := range slices.Concat([]string{dir}, stored.Layers(p.name), []string{dir + "/filter"}) {
			source, err := rootfs.Resolve(name)
			if err != nil {
				return err
			}
			root.Stack = append(root.Stack, rootfs.Layer{Path: p.place, Source: source, Writable: i == 0})
		}
		if p.base == "" { // so the empty filter is the bottom
			entry := slices.IndexFunc(root.Entries, func(entry rootfs.Entry) bool { return entry.Cache != "" && entry.Path == p.place })
			last := len(root.Stack) - 1
			root.Entries[entry].Source, root.Stack = root.Stack[last].Source, root.Stack[:last]
		}
	}
	return nil
}

// makePart makes a part's folders. They are the program's own, and the folder above keeps everyone else out.
func (l *Layers) makePart(dir string, p part) error {
	for _, name := range []string{"upper", "work", "filter"} {
		if err := os.MkdirAll(path.Join(dir, name), 0o755); err != nil {
			return err
		}
	}
	for _, name := range leftOut(p) {
		whiteout := path.Join(dir, "filter", name)
		if err := errors.Join(os.MkdirAll(path.Dir(whiteout), 0o755), unix.Mknod(whiteout, unix.S_IFCHR, 0)); err != nil {
			return fmt.Errorf("leave out %s: %w", path.Join(p.base, name), err)
		}
	}
	return filepath.WalkDir(dir, func(name string, _ os.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return errors.Join(os.Chmod(name, 0o755), os.Lchown(name, l.Plan.Identity.UID, l.Plan.Identity.GID))
	})
}

// leftOut includes the paths that a tool may yet make, since a session can last long.
func leftOut(p part) []string {
	if p.base == "" {
		return nil
	}
	names := slices.Clone(p.leftOut)
	entries, _ := os.ReadDir(p.base)
	for _, entry := range entries {
		if name := entry.Name(); mounts.IsSecretName(name) || !entry.IsDir() && slices.Contains(settingsNames, name) {
			names = append(names, name)
		}
	}
	return names
}

func (l *Layers) Attach(_ context.Context, in sandbox.Interior) error {
	if l.Plan.Limits.DiskBytes > 0 {
		l.disk = limits.NewDisk(l.Plan, in, l.recorder, l.dir, new(sync.Mutex), limits.ScratchBytes(in.Stage()))
		in.Poll(func() time.Duration {
			_, pause := l.disk.Check(false)
			return pause
		})
	}
	return nil
}

func (l *Layers) CommandEnded(exit *sandbox.Exit, _ *sandbox.Recorder) {
	if l.disk != nil {
		over, _ := l.disk.Check(false)
		exit.DiskFull = exit.DiskFull || over
	}
}

// Finish stores what the program wrote. A failure is only a warning, since a cache only saves time.
func (l *Layers) Finish(exit *sandbox.Exit) {
	whole := exit != nil && l.endedWell(exit)
	for i, stored := range l.stored {
		if whole {
			l.publish(l.caches[i], stored)
		}
		stored.Close()
	}
	if l.release != nil {
		l.release()
	}
}

// endedWell reports whether the caches kept to the disk limit, and no kill can have left a file half written.
// A session always ends by a kill, but seldom while a command is at work.
func (l *Layers) endedWell(exit *sandbox.Exit) bool {
	if l.disk != nil {
		if l.disk.Check(true); l.disk.Exceeded() {
			l.recorder.Update(func(record *sandbox.Record) { record.DiskExceeded = true })
			l.recorder.Warn("what this run added to its caches is dropped, since it passed the disk limit; raise --disk")
			return false
		}
	}
	if l.Plan.Resident {
		return exit.Lost == nil
	}
	return !exit.Killed() && !exit.TimedOut && exit.Reason == "" && exit.Usage.MemoryKills == 0
}

func (l *Layers) publish(c planned, stored *caches.Cache) {
	var changes []caches.Change
	for _, p := range c.parts {
		changes = append(changes, caches.Change{Part: p.name, Upper: l.partDir(c, p) + "/upper", Base: p.base})
	}
	if emptied, err := stored.Publish(changes); err != nil {
		l.recorder.Warn(fmt.Sprintf("what this run added to the cache %s is dropped: %v", c.name, err))
	} else if emptied {
		l.recorder.Warn(fmt.Sprintf("the cache %s passed %d GiB or %d names, so it starts again", c.name, caches.Limit.Bytes>>30, caches.Limit.Names))
	}
}
