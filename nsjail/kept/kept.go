// Package kept is the store of kept changes, in the state folder.
//
// A run writes straight to layers in pending/ID. When it ends they become
// kept/ID. If it is killed first, whoever next needs the changes does that.
//
// It is not an API, and may change in any release. Use package nsjail.
package kept

import (
	"cmp"
	"errors"
	"io"
	"math"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/gitconfig"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/workspace"
)

// LastName is a symlink in [state.Kept] to the ID of the latest run that was asked to keep.
const LastName = "last"

// MarkLast makes a run the last, before it can be refused or killed. Where that
// fails, as on a full disk, no run is: an earlier one must never pass for it.
func MarkLast(id string) error {
	dir, err := state.Kept.Make()
	if err != nil {
		return err
	}
	last, draft := path.Join(dir, LastName), path.Join(dir, id+".last")
	if err = os.Symlink(id, draft); err == nil {
		err = os.Rename(draft, last)
	}
	if err != nil {
		_, _ = os.Remove(draft), os.Remove(last)
	}
	return err
}

// Store compares a run's trees and keeps the changes, which appear whole or not at all.
func Store(run *workspace.Run, each func(root string, change workspace.Change)) (skipped []string, err error) {
	partial, release, err := Claim(state.Partial, run.ID)
	if err != nil {
		return nil, err
	}
	defer release()
	run.ExcludesFile = gitconfig.ExcludesFile
	keeper, err := workspace.NewKeeper(run, partial.Name())
	if err != nil {
		return nil, err
	}
	skipped, err = run.Compare(keeper, each)
	if err := cmp.Or(err, keeper.Finish()); err != nil {
		return nil, err
	}
	dir, err := state.Kept.Make()
	if err != nil {
		return nil, err
	}
	return skipped, os.Rename(partial.Name(), path.Join(dir, run.ID))
}

// Bytes is the disk space that a run's changes take, or 0 if they are gone.
func Bytes(id string) (total int64) {
	top, _ := state.Dir(state.State)
	for _, folder := range []string{state.Kept.Name, state.Pending.Name} {
		if dir, err := os.Open(path.Join(top, folder, id)); err == nil {
			used := workspace.Measure(dir, workspace.Usage{Bytes: math.MaxInt64, Names: math.MaxInt64})
			total += used.Bytes + 4096
			dir.Close()
		}
	}
	return total
}

// Remove renames a run's folder before deleting it, so that nobody reads a half-deleted one.
func Remove(dir string) error {
	partial, err := state.Partial.Make()
	if gone := path.Join(partial, path.Base(dir)+".removed"); err == nil && os.Rename(dir, gone) == nil {
		dir = gone
	} else {
		// On a full disk, at least nothing is left that says how to read the rest.
		_, _ = os.Remove(path.Join(dir, runName)), os.Remove(path.Join(dir, workspace.ManifestName))
	}
	return workspace.Remove(dir)
}

// Claim makes and locks a run's folder in a state folder; release removes it.
// It first removes those of killed runs, unless they may hold changes.
func Claim(folder state.Folder, id string) (dir *os.File, release func(), err error) {
	parent, err := folder.Make()
	if err != nil {
		return nil, nil, err
	}
	// The parent's lock covers the moment between making a folder and locking it.
	all, err := workspace.Lock(parent, unix.LOCK_EX)
	if err != nil {
		return nil, nil, err
	}
	defer workspace.Unlock(all)
	others, _ := all.Readdirnames(-1)
	for _, other := range others {
		other = path.Join(parent, other)
		if folder == state.Pending && mayHaveChanges(other) {
			continue
		}
		if abandoned, err := workspace.Lock(other, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			if folder != state.Pending || !mayHaveChanges(other) { // its run may have begun and been killed since
				_ = workspace.Remove(other)
			}
			workspace.Unlock(abandoned)
		}
	}
	if err := os.Mkdir(path.Join(parent, id), 0o700); err != nil {
		return nil, nil, err
	}
	if dir, err = workspace.Lock(path.Join(parent, id), unix.LOCK_EX); err != nil {
		return nil, nil, err
	}
	return dir, func() {
		_ = workspace.Remove(dir.Name()) // the next run clears what this one cannot
		workspace.Unlock(dir)
	}, nil
}

// The files of a pending run. Its supervisor holds a lock on the folder, and
// its PID 1 one on the cut log, for as long as each lives.
const (
	// LayersName is the folder that the program writes to.
	LayersName = "layers"
	// runName appears before the program starts, so a folder without it holds no work.
	runName       = "run.json"
	baselineName  = "baseline.json"
	cutLogName    = "cuts.jsonl"
	originalsName = "originals"
	// reserveName takes up space that is freed for an apply's own records on a full disk.
	reserveName = "reserve"
)

// A Pending is a run whose changes still lie in its layers.
type Pending struct {
	Dir, Layers, CutLog *os.File
	originals           *os.File
}

// mayHaveChanges reports whether a pending folder may have the only copy of a run's changes, and
// errs towards yes. If they are stored too, the run was killed while it removed the folder.
func mayHaveChanges(dir string) bool {
	if _, err := os.Lstat(path.Join(dir, "../..", state.Kept.Name, path.Base(dir))); err == nil {
		return false
	}
	_, err := os.Lstat(path.Join(dir, runName))
	return !errors.Is(err, os.ErrNotExist)
}

// Begin makes the folder of a run that is about to start.
func Begin(id string) (*Pending, error) {
	dir, release, err := Claim(state.Pending, id)
	if err != nil {
		return nil, err
	}
	p := &Pending{Dir: dir}
	if err = os.Mkdir(p.file(LayersName), 0o700); err == nil {
		err = p.openLocked(os.O_CREATE)
	}
	if err != nil {
		p.Close()
		release()
		return nil, err
	}
	// Both only help on a disk that fills later.
	const cutLogReserve = 8 << 10
	const reserveBytes = 64 << 10
	_ = unix.Fallocate(int(p.CutLog.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, cutLogReserve)
	if reserve, err := os.Create(p.file(reserveName)); err == nil {
		_ = unix.Fallocate(int(reserve.Fd()), 0, 0, reserveBytes)
		reserve.Close()
	}
	return p, nil
}

func (p *Pending) file(name string) string { return path.Join(p.Dir.Name(), name) }

func (p *Pending) open(logFlags int) (err error) {
	if p.Layers, err = os.Open(p.file(LayersName)); err == nil {
		p.CutLog, err = os.OpenFile(p.file(cutLogName), logFlags, 0o600)
	}
	return err
}

func (p *Pending) openLocked(create int) error {
	if err := p.open(os.O_RDWR | os.O_APPEND | create); err != nil {
		return err
	}
	// PID 1 outlives a killed supervisor by as long as it takes to end the program.
	return lockWithin(p.CutLog, pid1ExitTimeout)
}

// Record says how to read the layers. It must come before the program can write to them.
// The first call also starts to set aside the originals that a merge needs.
func (p *Pending) Record(run *workspace.Run) error {
	if err := p.write(runName, run.Write); err != nil {
		return err
	}
	if file, err := os.OpenFile(p.file(originalsName), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		p.originals = file
		run.WriteOriginals(file)
	}
	return nil
}

// RecordBaselines may fail, at the cost of a needless conflict.
func (p *Pending) RecordBaselines(run *workspace.Run) { _ = p.write(baselineName, run.WriteBaselines) }

func (p *Pending) write(name string, content func(io.Writer) error) error {
	return workspace.ReplaceFile(p.file(name), p.file(name+".new"), false, content)
}

func (p *Pending) FreeReserve() { os.Remove(p.file(reserveName)) }

// Close unlocks the folder, and does not remove it.
func (p *Pending) Close() {
	p.originals.Close()
	p.CutLog.Close()
	p.Layers.Close()
	p.Dir.Close()
}

var (
	ErrBusy     = errors.New("it is still running, or its changes are in use")
	ErrNeverRan = errors.New("its program never started")
)

// These bound the wait for a killed supervisor, and then for its PID 1, to be gone.
const (
	supervisorExitTimeout = 500 * time.Millisecond
	pid1ExitTimeout       = 10 * time.Second
)

func lockWithin(file *os.File, timeout time.Duration) error {
	for began := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != unix.EWOULDBLOCK {
			return err
		} else if time.Since(began) > timeout {
			return ErrBusy
		}
	}
}

// IsBusy reports, without waiting, whether a pending folder is locked, as it is while its run lasts.
func IsBusy(dir string) bool {
	probe, err := workspace.Lock(dir, unix.LOCK_SH|unix.LOCK_NB)
	if err == nil {
		workspace.Unlock(probe)
	}
	return errors.Is(err, unix.EWOULDBLOCK)
}

// Lock takes over the folder of a run whose supervisor has gone.
func Lock(dir string) (p *Pending, err error) {
	p = new(Pending)
	if p.Dir, err = os.Open(dir); err != nil {
		return nil, err
	}
	if err := lockWithin(p.Dir, supervisorExitTimeout); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Resume reads a locked folder's run.
func (p *Pending) Resume() (*workspace.Run, error) {
	return p.read(func() error { return p.openLocked(0) })
}

// Watch reads the run of a folder that another process has locked. It takes no lock and
// changes nothing, so the folder may be removed at any moment: see [Pending.Exists].
func Watch(dir string) (p *Pending, run *workspace.Run, err error) {
	p = new(Pending)
	if p.Dir, err = os.Open(dir); err != nil {
		return nil, nil, err
	}
	if run, err = p.read(func() error { return p.open(os.O_RDONLY) }); err != nil {
		p.Close()
		return nil, nil, err
	}
	run.Live = true
	return p, run, nil
}

// Exists reports whether no removal of the folder has begun.
func (p *Pending) Exists() bool {
	_, err := os.Lstat(p.file(runName))
	return err == nil
}

func (p *Pending) read(open func() error) (*workspace.Run, error) {
	record, err := os.Open(p.file(runName))
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrNeverRan
	} else if err != nil {
		return nil, err
	}
	defer record.Close()
	if err := open(); err != nil {
		return nil, err
	}
	run, err := workspace.ReadRun(record, p.Layers)
	if err != nil {
		return nil, err
	}
	if baselines, err := os.Open(p.file(baselineName)); err == nil {
		run.ReadBaselines(baselines)
		baselines.Close()
	}
	if p.originals, err = os.Open(p.file(originalsName)); err == nil {
		run.ReadOriginals(p.originals)
	}
	run.CutLog, run.ExcludesFile = p.CutLog, gitconfig.ExcludesFile
	return run, nil
}
