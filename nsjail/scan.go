package nsjail

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/backend"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/scan"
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
	if err = checkScanEnded(result); err == nil {
		err = scan.Judge(result.Stdout, &d.Builder)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", scanjob.ErrRefused, err)
	}
	return nil
}

// checkScanEnded returns an error unless the scan ran to its end.
func checkScanEnded(result *Result) error {
	const advice = "give it less to read, or review the code and drop --scan"
	switch limits := result.Limits; {
	case result.Status == StatusMemory:
		return fmt.Errorf("the scan passed its memory limit of %d MiB; %s", scanMemory>>20, advice)
	case result.Status == StatusTimeout:
		return fmt.Errorf("the scan passed its time limit of %g s; %s", limits.TimeoutMS/1000, advice)
	case result.Status == StatusOutput:
		return fmt.Errorf("the scan passed its output limit of %d KiB; %s", limits.MaxOutputBytes>>10, advice)
	case result.ExitCode != 0:
		complaint, _, _ := strings.Cut(strings.TrimPrefix(result.Stderr, helper.Name+": "), "\n")
		return fmt.Errorf("the scan failed with status %d: %.300s", result.ExitCode, complaint)
	}
	return nil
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
	subject := scan.Subject{View: &d.mounts.View, Args: d.cmd.Args, Files: d.policy.Files, JudgeImports: len(d.policy.AllowPackages)+len(d.policy.PackageFiles) > 0}
	if _, subject.LogFiles = d.logFiles(true); d.gateway != nil {
		subject.Packages = d.gateway.AllowedPackages()
	}
	cmd.amend = func(job *draft) error {
		subject.MatchView(job.mounts)
		if err := backend.RunJob(&job.Builder, job.mounts, cmd.programs(), "scan", d.image != nil); err != nil {
			return err
		}
		scan.ForbidWrites(job.Setup.Landlock)
		question, err := subject.Question(job.mounts)
		cmd.Stdin = bytes.NewReader(question)
		return err
	}
	return cmd.Run()
}

// scanPolicy takes from the run only what decides which files show, and which layers there are.
// The shares are the resolved ones, which include those that --tool and --cow brought along.
func (d *draft) scanPolicy() Policy {
	p := d.policy
	job := Policy{
		Memory: scanMemory, Pids: scanPids, MaxOutput: scanOutput, Disk: p.Disk,
		Timeout: min(max(cmp.Or(d.Spawn.Timeout, maxScanTime), minScanTime), maxScanTime),
		Dir:     d.Spawn.Dir, Inputs: p.Inputs, Files: p.Files, Image: p.Image, Hide: p.Hide, AllowSecrets: p.AllowSecrets,
		Audit: audit.Off, Without: p.Without, Require: p.Require,
	}
	for _, share := range d.mounts.Shares() {
		if share.Source.Path != "" && share.Kind != rootfs.Scratch {
			job.ReadOnly = append(job.ReadOnly, Share{Source: share.Source.Path, Target: share.Path})
		}
	}
	if !d.NoSeccomp {
		job.Seccomp = "strict"
	}
	if d.dryRun { // a plan changes nothing, and finding a cgroup may move the caller's shell
		job.Without, job.Require = append(slices.Clone(p.Without), Cgroup), nil
	}
	return job
}
