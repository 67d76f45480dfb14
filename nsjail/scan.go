package nsjail

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/backend"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/scanjob"
	"github.com/jail/jail/rootfs"
)

// resolveScan refuses a run whose code jailctl scan flags.
func (d *draft) resolveScan() error {
	jailctl, err := d.cmd.programs().Find("--scan")
	if err != nil {
		return err
	}
	result, err := d.runScan(jailctl)
	if err != nil {
		// Not wrapped, or a jailctl that cannot start would get the status of a program that cannot.
		return errors.New("--scan: " + err.Error())
	}
	answer, err := readScanAnswer(result)
	if err != nil {
		return fmt.Errorf("%w: %w", scanjob.ErrRefused, err)
	}
	if answer.FromStdin {
		d.Warn("--scan cannot see code that comes on standard input; pass it as a file with --in")
	} else if *answer.Scanned == 0 {
		d.Warn("--scan found nothing to scan: no input, inline code or shared script is Python, shell or JavaScript")
	}
	d.Note(fmt.Sprintf("sources scanned, with no findings: %d", *answer.Scanned))
	return nil
}

// readScanAnswer returns an error unless the scan ran to its end and found nothing.
func readScanAnswer(result *Result) (answer scanjob.Answer, err error) {
	const advice = "give it less to read, or review the code and drop --scan"
	switch limits := result.Limits; {
	case result.Status == StatusMemory:
		return answer, fmt.Errorf("the scan passed its memory limit of %d MiB; %s", scanMemory>>20, advice)
	case result.Status == StatusTimeout:
		return answer, fmt.Errorf("the scan passed its time limit of %g s; %s", limits.TimeoutMS/1000, advice)
	case result.Status == StatusOutput:
		return answer, fmt.Errorf("the scan passed its output limit of %d KiB; %s", limits.MaxOutputBytes>>10, advice)
	case result.ExitCode != 0:
		complaint, _, _ := strings.Cut(strings.TrimPrefix(result.Stderr, helper.Name+": "), "\n")
		return answer, fmt.Errorf("the scan failed with status %d: %.300s", result.ExitCode, complaint)
	case json.Unmarshal([]byte(result.Stdout), &answer) != nil, answer.Scanned == nil:
		return answer, errors.New("the scan's answer is malformed; install jail and jailctl from one release")
	case len(answer.Findings) == 0:
		return answer, nil
	}
	list := convert(answer.Findings[:min(len(answer.Findings), scanjob.MaxFindings)], func(finding string) string { return fmt.Sprintf("[%.1000s]", finding) })
	if len(answer.Findings) > scanjob.MaxFindings {
		list = append(list, "and more, which jailctl scan lists")
	}
	return answer, errors.New(strings.Join(list, " ") + "; change the code, or review it and drop --scan")
}

// askScan gives the scan its request.
func (d *draft) askScan(scan *draft) error {
	request := scanjob.Request{Scratch: scan.BareScratch, JudgeImports: len(d.policy.AllowPackages)+len(d.policy.PackageFiles) > 0}
	request.Args = convert(d.cmd.Args, func(word string) []byte { return []byte(word) })
	if d.gateway != nil {
		request.Packages = d.gateway.AllowedPackages()
	}
	for _, name := range slices.Sorted(maps.Keys(d.policy.Files)) {
		request.Inputs = append(request.Inputs, []byte(path.Join(request.Scratch, plan.WorkDir, name)))
	}
	for _, tree := range d.mounts.Trees() {
		if tree.Input {
			request.Inputs = append(request.Inputs, []byte(request.Scratch+tree.Place))
		}
	}
	request.Shares = convert(scan.policy.ReadOnly, func(share Share) []byte { return []byte(share.Target) })
	question, err := json.Marshal(request)
	scan.cmd.Stdin = bytes.NewReader(question)
	return err
}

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
		scan.Limits.MemoryBytes += int64(len(text)) + int64(os.Getpagesize())
	}
	// Only what the run hides too. A symlink planted under a log's name would hide its target from the scan alone.
	_, logFiles := d.logFiles(true)
	scan.mounts.ProtectLog(nil, logFiles)
}

// copyBytes estimates the memory that a copy takes, up to most unless that is 0.
func copyBytes(top string, most int64) (size int64) {
	_ = filepath.WalkDir(top, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size() + int64(os.Getpagesize())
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
		if rule.Access == landlock.Write || rule.Access == landlock.Edit {
			policy.Rules[i].Access = landlock.Read
		}
	}
}
