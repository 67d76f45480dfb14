package transfer

import (
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs/workspace"
)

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
