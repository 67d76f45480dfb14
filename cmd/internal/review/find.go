package review

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/workspace"
)

// find is [kept.Find], and also returns the state folder.
func find(name string) (top, id string, err error) {
	if top, err = state.Dir(state.State); err != nil {
		return "", "", err
	} else if id, err = kept.Find(name); err == nil {
		return top, id, nil
	}
	if ids, _ := kept.IDs(name); name != "" && len(ids) == 0 && keepsNothingNow(name) {
		err = fmt.Errorf("run %s is still going, but it has no --keep, so its changes cannot be reviewed; start it with --cow DIR --keep", name)
	}
	return "", "", err
}

// lock opens a run's folder without reading it.
func lock(id string, how int) (k *Kept, err error) {
	top, id, err := find(id)
	if err != nil {
		return nil, err
	}
	k = &Kept{ID: id}
	k.pending, err = kept.Lock(path.Join(top, state.Pending.Name, id))
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = k.lockStored(how)
	}
	if errors.Is(err, fs.ErrNotExist) && k.pending != nil {
		k.dir, err = k.pending.Dir, nil
	}
	if errors.Is(err, kept.ErrBusy) {
		err = fmt.Errorf("run %s is still going, or another jailctl is working on its changes; wait for it, or stop it (jailctl diff %[1]s works meanwhile)", id)
	}
	if err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

// lockStored turns to the run's folder of stored changes, after which its layers are of no more use.
func (k *Kept) lockStored(how int) error {
	top, _ := state.Dir(state.State)
	dir, err := os.Open(path.Join(top, state.Kept.Name, k.ID))
	if err != nil {
		return err
	}
	if k.pending != nil {
		_ = kept.Remove(k.pending.Dir.Name()) // the next run clears what this cannot
		k.pending.Close()
	}
	k.dir, k.pending = dir, nil
	if unix.Flock(int(dir.Fd()), how|unix.LOCK_NB) == unix.EWOULDBLOCK {
		return fmt.Errorf("another jailctl is working on the changes of run %s; wait for it", k.ID)
	}
	return nil
}

// Open reads a run's changes. Applying them needs exclusive. Without it, the run may still be going.
func Open(id string, exclusive bool) (*Kept, error) {
	if exclusive {
		return openEnded(id, unix.LOCK_EX)
	}
	top, id, err := find(id)
	if err != nil {
		return nil, err
	}
	if dir := path.Join(top, state.Pending.Name, id); kept.IsBusy(dir) {
		if k, err := openLive(dir); !errors.Is(err, errEnded) {
			return k, err
		}
	}
	return openEnded(id, unix.LOCK_SH)
}

func openEnded(id string, how int) (*Kept, error) {
	k, err := lock(id, how)
	if err != nil {
		return nil, err
	}
	if k.pending != nil {
		err = k.recover(how)
	} else {
		err = k.loadStored()
	}
	if err != nil {
		k.Close()
		return nil, fmt.Errorf("read the changes in %s: %w", k.dir.Name(), err)
	}
	return k, nil
}

func (k *Kept) loadStored() error {
	text, err := os.ReadFile(k.file(workspace.ManifestName))
	if err == nil {
		err = k.load(text)
	}
	if err == nil {
		k.data, err = os.Open(k.file(workspace.DataName))
	}
	return err
}

// recover stores the changes of a run that could not. If that fails again, as on
// a full disk or with the host's folder gone, it reads them where they are.
func (k *Kept) recover(how int) error {
	run, err := k.pending.Resume()
	if err != nil {
		return err
	}
	ignore := func(string, workspace.Change) {}
	if !kept.IsUnderWay(k.dir.Name()) {
		if _, err := kept.Store(run, ignore); err == nil {
			if err := k.lockStored(how); err != nil {
				return err
			}
			return k.loadStored()
		}
	}
	var manifest bytes.Buffer
	k.inPlace = workspace.NewKeeperInPlace(run, &manifest)
	if _, err := run.Compare(k.inPlace, ignore); err != nil {
		return err
	} else if err := k.inPlace.Finish(); err != nil {
		return err
	}
	if how == unix.LOCK_EX {
		k.pending.FreeReserve()
	}
	return k.load(manifest.Bytes())
}

func (k *Kept) remove() error { return kept.Remove(k.dir.Name()) }

// Discard drops a run's changes, even damaged ones, and whatever an interrupted apply left on the host.
func Discard(id string) error {
	k, err := lock(id, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer k.Close()
	var interrupted journal
	if _, err := k.readJSON(kept.JournalName, &interrupted); err == nil {
		interrupted.tidy(k.host)
	}
	return k.remove()
}

type Summary struct {
	ID      string    `json:"id"`
	Began   time.Time `json:"began"`
	Base    string    `json:"base"`
	Changes int       `json:"changes"`
	Error   string    `json:"error,omitempty"`
}

// List describes every run whose changes are kept, oldest first.
func List() (runs []Summary, err error) {
	ids, err := kept.IDs("")
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		k, err := openEnded(id, unix.LOCK_SH)
		if errors.Is(err, kept.ErrNeverRan) {
			continue
		} else if err != nil {
			runs = append(runs, Summary{ID: id, Error: err.Error()})
			continue
		}
		runs = append(runs, Summary{ID: id, Began: k.manifest.Began, Base: k.Base, Changes: len(k.unapplied)})
		k.Close()
	}
	slices.SortFunc(runs, func(a, b Summary) int { return a.Began.Compare(b.Began) })
	return runs, nil
}
