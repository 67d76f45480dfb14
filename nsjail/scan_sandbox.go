package nsjail

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/backend"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/rootfs"
)

// The limits of the scan's sandbox. Its time is the run's own, brought within a range.
const (
	scanMemory  = 512 << 20
	scanPids    = 64
	scanOutput  = 256 << 10
	minScanTime = 5 * time.Second
	maxScanTime = time.Minute
)

// runScan runs jailctl's scan job in a sandbox that shows, read-only, what this run will show.
func (d *draft) runScan(jailctl string) (*Result, error) {
	cmd := &Cmd{Args: []string{helper.Name}, Policy: d.scanPolicy(), Launcher: d.cmd.Launcher, Helper: jailctl, ctx: d.cmd.ctx}
	if d.Setup.Bare {
		cmd.Launcher = jailctl // see backend.RunJob
	}
	cmd.amend = func(scan *draft) error {
		d.matchView(scan)
		if err := backend.RunJob(&scan.Builder, scan.mounts, cmd.programs(), "scan", d.image != nil); err != nil {
			return err
		}
		forbidWrites(scan.Setup.Landlock)
		return d.askScan(scan)
	}
	return cmd.Run()
}

// scanPolicy takes from the run only what decides which files show, and which layers there are.
// The shares are the resolved ones, which include those that --tool and --cow brought along.
func (d *draft) scanPolicy() Policy {
	p := d.policy
	scan := Policy{
		Memory: scanMemory, Pids: scanPids, MaxOutput: scanOutput, Disk: p.Disk,
		Timeout: min(max(cmp.Or(d.Spawn.Timeout, maxScanTime), minScanTime), maxScanTime),
		Dir:     d.Spawn.Dir, Inputs: p.Inputs, Files: p.Files, Image: p.Image, Hide: p.Hide, AllowSecrets: p.AllowSecrets,
		Audit: audit.Off, Without: p.Without, Require: p.Require,
	}
	for _, share := range d.mounts.Shares() {
		if share.Source.Path != "" && share.Kind != rootfs.Scratch {
			scan.ReadOnly = append(scan.ReadOnly, Share{Source: share.Source.Path, Target: share.Path})
		}
	}
	if !d.NoSeccomp {
		scan.Seccomp = "strict"
	}
	if d.dryRun { // a plan changes nothing, and finding a cgroup may move the caller's shell
		scan.Without, scan.Require = append(slices.Clone(p.Without), Cgroup), nil
	}
	return scan
}

// matchView gives the scan what a read-only policy with no log cannot say of this run's view.
// Copies lie in memory and are not the parser's doing, so the limit rises by their size.
func (d *draft) matchView(scan *draft) {
	for _, source := range scan.mounts.MatchView(&d.mounts.View) {
		scan.Limits.MemoryBytes += copyBytes(source.Path, scan.Limits.DiskBytes)
	}
	for _, text := range d.policy.Files {
		scan.Limits.MemoryBytes += int64(len(text)) + pageBytes
	}
	// Only what the run hides too. A symlink planted under a log's name would hide its target from the scan alone.
	_, logFiles := d.logFiles(true)
	scan.mounts.ProtectLog(nil, logFiles)
}

const pageBytes = 4 << 10

// copyBytes estimates the memory that a copy takes, up to most unless that is 0.
func copyBytes(top string, most int64) (size int64) {
	_ = filepath.WalkDir(top, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size() + pageBytes
		}
		if most > 0 && size > most {
			size = most
			return fs.SkipAll
		}
		return nil
	})
	return size
}

// forbidWrites makes the scratch space read-only too.
func forbidWrites(policy *landlock.Policy) {
	if policy == nil {
		return
	}
	for i, rule := range policy.Rules {
		if rule.Access == landlock.Write {
			policy.Rules[i].Access = landlock.Read
		}
	}
}
