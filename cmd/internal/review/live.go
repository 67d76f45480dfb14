package review

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/jail/jail/cmd/internal/runlog"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs/workspace"
)

// errEnded says that a run's layers were removed while they were read, so its changes are stored by now.
var errEnded = errors.New("the run has ended")

// openLive reads the changes so far of the run that has a pending folder. It writes nothing there.
func openLive(dir string) (*Kept, error) {
	id := path.Base(dir)
	pending, run, err := kept.Watch(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist), err != nil && !kept.IsBusy(dir):
		return nil, errEnded
	case errors.Is(err, kept.ErrNeverRan):
		return nil, fmt.Errorf("run %s has not started its program yet, or holds its changes in memory until it ends; wait for it, or set JAIL_HOME to a local folder outside the share", id)
	case err != nil:
		return nil, fmt.Errorf("read the changes in %s: %w", dir, err)
	}
	k := &Kept{ID: id, dir: pending.Dir, pending: pending}
	if err = k.copyLive(run); !pending.Exists() {
		err = errEnded
	}
	if err != nil {
		k.Close()
		return nil, fmt.Errorf("read the changes in %s: %w", dir, err)
	}
	return k, nil
}

func (k *Kept) copyLive(run *workspace.Run) (err error) {
	if k.data, err = unnamedFile(); err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder with room for them", err)
	}
	var manifest bytes.Buffer
	keeper := workspace.NewLiveKeeper(run, &manifest, k.data)
	unread, err := run.Compare(keeper, func(string, workspace.Change) {})
	if full := keeper.Finish(); full != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder with room for them", full)
	}
	k.caveats = append(unread, "run "+k.ID+" is still going: these are its changes so far, and a file may be half written")
	return cmp.Or(err, k.load(manifest.Bytes()))
}

// keepsNothingNow reports whether an ID, which has no kept changes, starts that of a session or logged run that is still going.
func keepsNothingNow(id string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	sessions, _ := nsjail.Sessions(ctx) // it only words an error
	if slices.ContainsFunc(sessions, func(session nsjail.SessionInfo) bool { return strings.HasPrefix(session.ID, id) }) {
		return true
	}
	dir, _ := state.Log.Path()
	log, err := runlog.Read(path.Join(dir, state.LogName))
	return err == nil && slices.ContainsFunc(log.Runs, func(run *runlog.Run) bool {
		return run.Status == runlog.StatusRunning && strings.HasPrefix(run.ID, id)
	})
}
