package nsjail

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/jail/jail/landlock"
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
func (s *spec) runScan(helper string) (*Result, error) {
	cmd := &Cmd{Args: []string{helperName}, Policy: s.scanPolicy(), Launcher: s.cmd.Launcher, Helper: helper, ctx: s.cmd.ctx}
	if s.setup.Bare {
		cmd.Launcher = helper // see runHelper
	}
	scan := newRun(cmd)
	cmd.run = scan
	adapt := func() error {
		s.matchView(scan)
		scan.onPrepare = append(scan.onPrepare, s.askScan, (*run).forbidWrites)
		return scan.runHelper(helper, "scan")
	}
	if err := scan.take(scan.plan, adapt, scan.prepare, scan.awaitRoom); err != nil {
		return nil, err
	}
	return cmd.Run()
}

// scanPolicy takes from the run only what decides which files show, and which layers there are.
// The shares are the resolved ones, which include those that --tool and --cow brought along.
func (s *spec) scanPolicy() Policy {
	p := s.policy
	scan := Policy{
		Memory: scanMemory, Pids: scanPids, MaxOutput: scanOutput, Disk: p.Disk,
		Timeout: min(max(cmp.Or(s.spawn.Timeout, maxScanTime), minScanTime), maxScanTime),
		Dir:     s.spawn.Dir, Inputs: p.Inputs, Files: p.Files, Image: p.Image, Hide: p.Hide, AllowSecrets: p.AllowSecrets,
		Audit: auditOff, Without: p.Without, Require: p.Require,
	}
	for _, share := range s.shares {
		if share.Source.Path != "" && share.Kind != rootfs.Scratch {
			scan.ReadOnly = append(scan.ReadOnly, Share{Source: share.Source.Path, Target: share.Path})
		}
	}
	if !s.waives(Seccomp) {
		scan.Seccomp = "strict"
	}
	if s.cmd.run == nil { // a plan changes nothing, and finding a cgroup may move the caller's shell
		scan.Without, scan.Require = append(slices.Clone(p.Without), Cgroup), nil
	}
	return scan
}

// matchView gives the scan what a read-only policy with no log cannot say of this run's view.
func (s *spec) matchView(scan *run) {
	root := &scan.setup.Root
	for _, entry := range s.shares {
		switch entry.Kind {
		case rootfs.Scratch: // /out, which shares may cover
			root.Entries = slices.Insert(root.Entries, 0, entry)
		case rootfs.Link: // one that a tool needs, perhaps in a scratch folder
			root.Entries = append(root.Entries, entry)
		}
	}
	for _, entry := range s.setup.Root.Entries {
		entry.Writable = false // as the scan's own copy of a filtered file is
		if entry.Kind == rootfs.Mask && !slices.Contains(root.Entries, entry) {
			root.Entries = append(root.Entries, entry)
		}
	}
	scan.shieldLog(s.logFiles())
	for i, in := range scan.files.inputs {
		in.hidden = s.files.inputs[i].hidden
		scan.allowForCopy(in.source)
	}
	for _, text := range s.policy.Files {
		scan.limits.MemoryBytes += int64(len(text)) + pageBytes
	}

	// Root's --cow share is copied where its filesystem cannot lend the owner's rights; see checkOverlays.
	copies := false
	for i, entry := range root.Entries {
		if entry.Kind != rootfs.Share || !s.identity.stranger || rootfs.Holder(s.shares, entry.Path).Kind == rootfs.Share {
			continue
		}
		if scan.identity.adopt(&entry.Source) != nil {
			scan.copyInstead(&root.Entries[i], "its filesystem cannot lend the owner's rights")
			scan.allowForCopy(entry.Source)
			copies = true
		}
		entry.Source.Tree.Close()
	}
	if copies && len(scan.files.inputs) == 0 {
		scan.setup.SendStage, scan.onReady = true, append(scan.onReady, (*run).fillTrees)
	}
}

const pageBytes = 4 << 10

// allowForCopy raises the memory limit by the size of a copy, which lies in memory and is not the parser's doing.
func (s *spec) allowForCopy(source rootfs.Source) {
	var size int64
	_ = filepath.WalkDir(source.Path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size() + pageBytes
		}
		if most := s.limits.DiskBytes; most > 0 && size > most {
			size = most
			return fs.SkipAll
		}
		return nil
	})
	s.limits.MemoryBytes += size
}

// forbidWrites makes the scratch space read-only too.
func (r *run) forbidWrites() error {
	if r.setup.Landlock == nil {
		return nil
	}
	for i, rule := range r.setup.Landlock.Rules {
		if rule.Access == landlock.Write {
			r.setup.Landlock.Rules[i].Access = landlock.Read
		}
	}
	return nil
}
