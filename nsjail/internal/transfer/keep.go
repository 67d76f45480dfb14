package transfer

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/rootfs/workspace"
)

// beginKeeping records what a killed run's changes can be read by. It is the last step before the program can write.
func (t *Trees) beginKeeping(in sandbox.Interior) error {
	t.run.Protected = t.View.Protected()
	if t.Origin != nil {
		for _, name := range t.Origin.protected {
			t.run.Protected = plan.AppendNew(t.run.Protected, string(name))
		}
	}
	if t.layers != nil {
		if err := t.pending.Record(&t.run); err != nil {
			return fmt.Errorf("--keep: %w; free some space there, or set JAIL_HOME", err)
		}
	}
	t.readBaselines()
	t.cuts = &cutWatch{sandbox: in, log: t.pending.CutLog, proc: in.Proc(), disk: cmp.Or(t.layers, in.Stage()), checkedAt: time.Now()}
	in.Poll(func() time.Duration {
		began := time.Now()
		t.cuts.check(false)
		return max(limits.MaxDiskPause, 20*time.Since(began))
	})
	return nil
}

// readBaselines returns once a small project is read. A larger one is read beside the program.
func (t *Trees) readBaselines() {
	const firstNames, firstBytes = 256, 1 << 20
	t.baselines = make(chan struct{})
	mayStart := make(chan struct{})
	letStart := sync.OnceFunc(func() { close(mayStart) })
	go func() {
		defer close(t.baselines)
		defer letStart()
		for _, tree := range t.overlays {
			tree.ReadBaseline(t.run.Began, func(names int, size int64) bool {
				if names > firstNames || size > firstBytes {
					letStart()
				}
				return !t.stopBaselines.Load()
			})
		}
		if t.layers != nil && len(t.overlays) > 0 {
			t.pending.RecordBaselines(&t.run)
		}
	}()
	<-mayStart
}

// store is like List, and also stores the changes under the run's ID.
func (t *Trees) store() (changes []sandbox.Change, omitted int, err error) {
	var list changeList
	skipped, err := kept.Store(&t.run, list.add)
	t.recorder.Warn(skipped...)
	list.flush()
	switch {
	case err == nil:
		return list.changes, list.omitted, nil
	case t.layers == nil:
		return list.changes, list.omitted, fmt.Errorf("--keep: the changes could not be kept: %w", err)
	}
	t.stillPending = true
	_ = t.pending.Record(&t.run) // it has a renamed folder's new name, and the old record stays if it fails
	t.recorder.Warn(fmt.Sprintf("the changes stay where the program wrote them, for jailctl diff %s, because they could not be stored: %v", t.Plan.ID, err))
	if changes, omitted, err = t.List(); err != nil {
		err = fmt.Errorf("the changes are kept, but could not be listed: %w", err)
	}
	return changes, omitted, err
}

// warnOfLostEdits names each filtered file that the program changed. Keeping that would cost the host its logins.
func (t *Trees) warnOfLostEdits() {
	filtered := t.View.Filtered()
	for _, name := range slices.Sorted(maps.Keys(filtered)) {
		if slices.ContainsFunc(t.run.Trees, func(tree *workspace.Tree) bool {
			relative, found := strings.CutPrefix(name, tree.Source+"/")
			return found && tree.Altered(relative, filtered[name])
		}) {
			t.recorder.Warn("the changes to " + name + " were left behind: the program had a copy without its logins")
		}
	}
}

// A cutWatch logs the ways of cutting a kept file short that PID 1 has no part
// in: a disk that is full, a kill at the memory limit, and PID 1's own death.
type cutWatch struct {
	sandbox sandbox.Interior
	log     *os.File
	proc    procfs.Reader
	// disk is a folder on the filesystem that holds the trees.
	disk *os.File

	mutex sync.Mutex
	// open are the files that were open for writing at the last check.
	open      []string
	checkedAt time.Time
	kills     int64
	// fullSince is the last time that the disk had room, while it has none.
	fullSince time.Time
}

// check takes otherKills for those that the run's cgroup does not count: of a
// session's command, or of PID 1.
func (c *cutWatch) check(otherKills bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	now := time.Now()
	kills := c.sandbox.MemoryKills()
	var open []string
	search := procfs.Search{Reader: &c.proc}
	for _, pid := range c.proc.Processes() {
		open = append(open, search.Writing(pid)...)
	}
	// A process that dies during the search is counted by the next check, which needs its files.
	// PID 1 loses its command line before the kernel kills the others.
	dying := c.sandbox.MemoryKills() > kills || len(c.proc.Read(strconv.Itoa(c.proc.Reaper)+"/cmdline")) == 0
	if kills > c.kills || otherKills {
		workspace.LogCut(c.log, workspace.Cut{Open: c.open, Since: c.checkedAt})
	}
	switch full := isFull(c.disk); {
	case full && c.fullSince.IsZero():
		c.fullSince = c.checkedAt
		workspace.LogCut(c.log, workspace.Cut{Since: c.fullSince, Lasting: true})
	case !full && !c.fullSince.IsZero():
		workspace.LogCut(c.log, workspace.Cut{Since: c.fullSince})
		c.fullSince = time.Time{}
	}
	c.kills = kills
	if !dying {
		c.open, c.checkedAt = open, now
	}
}

// isFull allows for what a large filesystem holds back for its own records.
func isFull(dir *os.File) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(dir.Fd()), &stat) == nil && stat.Blocks > 0 && stat.Bavail <= min(uint64((1<<20)/stat.Bsize), stat.Blocks/256)
}
