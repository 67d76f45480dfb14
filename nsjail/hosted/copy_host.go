package hosted

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/hook"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// The host's side of a session's copy is planned as a run's --in or --out is, so that the same guards apply.

// planHost takes only those steps of a run that judge host files. It returns the plan's view, and its warnings.
func (x *sessionCopy) planHost(d *hook.Draft, request mounts.Request) (*mounts.View, []string, error) {
	profile := d.Session.Defaults.Profile
	if !path.IsAbs(profile) {
		profile = ""
	}
	request.AllowSecrets = x.policy.AllowSecrets
	e := mounts.NewEditor(new(plan.Builder), request)
	if err := e.AddCopies(); err != nil {
		return nil, nil, err
	}
	e.AssembleRoot()
	logNames, logFiles := audit.FilesOf(d.Session.Audit, false)
	if err := cmp.Or(e.GuardHostFiles(logFiles, x.programs, slices.Concat(d.Session.Protect, x.policy.Protect), profile), e.ProtectCaches()); err != nil {
		return nil, nil, err
	}
	e.ProtectLog(logNames, logFiles)
	warnings := slices.Concat(e.Plan.Warnings, e.Plan.Unconfined)
	_, view := e.Freeze()
	return view, warnings, nil
}

// planSource returns the host's tree, less what is hidden, and the text of the files that go without their logins.
func (x *sessionCopy) planSource(d *hook.Draft, hostPath string) (*workspace.Tree, map[string]string, error) {
	source, err := mounts.ResolveUnplanted(hostPath)
	if err != nil {
		return nil, nil, err
	}
	view, warnings, err := x.planHost(d, mounts.Request{Inputs: []mounts.Share{{Source: source, Target: "copy"}}, Hide: x.policy.Hide})
	if err != nil {
		return nil, nil, reword(err)
	}
	planned := view.Trees()[0]
	if planned.Source.Path != source {
		return nil, nil, errMoved(hostPath)
	}
	// What the session hides in a share must not come in by another way.
	for _, hidden := range hiddenOnHost(d.View) {
		if name, within := strings.CutPrefix(hidden, source+"/"); within && !x.policy.AllowSecrets {
			planned.Skip[name] = true
		}
	}
	d.Warnings = warnings
	return &workspace.Tree{Source: source, Skip: planned.Skip}, planned.Filtered, nil
}

// export stores a stream at a host path.
func (x *sessionCopy) export(d *hook.Draft, in *workspace.Incoming, hostPath string) error {
	target, err := mounts.ResolveUnplanted(hostPath)
	if err != nil {
		return err
	}
	dir, outDir := path.Dir(target), target
	if !in.IsFolder() {
		outDir = dir
	}
	view, warnings, err := x.planHost(d, mounts.Request{OutDir: outDir})
	// A home folder, say, may not get whatever a program chooses, but the caller named this one file.
	if err != nil && !in.IsFolder() && !strings.HasPrefix(path.Base(target), ".") {
		outDir = target
		view, warnings, err = x.planHost(d, mounts.Request{OutDir: outDir})
	}
	if err != nil {
		return reword(err)
	}
	planned, kept := view.KeptFromOutputs()
	if planned != outDir {
		return errMoved(hostPath)
	}
	kept.Add(hiddenOnHost(d.View)...) // or a copy of the share would replace each with its empty mask
	x.recorder.Warn(warnings...)
	if in.IsFolder() { // later runs must know that a program chose the names in it
		defer view.Guard().Finish(nil)
		if err := view.Guard().Open(nil, x.recorder); err != nil {
			return err
		}
	}
	skipped, err := in.Export(workspace.Export{
		MaxBytes: d.Limits.DiskBytes, Protected: func(name string) bool { return kept.Covers(hostfs.From(dir, name)) },
		Done: func(name string, size int64, sha256 string) {
			output := sandbox.Output{Path: path.Join(dir, name), Size: size, SHA256: sha256}
			x.recorder.Update(func(record *sandbox.Record) { record.Outputs = append(record.Outputs, output) })
		},
	}, target)
	x.recorder.Warn(skipped...)
	return err
}

// hiddenOnHost lists the host paths that the session masks in its shares.
func hiddenOnHost(view *mounts.View) (paths []string) {
	for _, entry := range view.Entries() {
		if hostPath := view.HostPathAt(entry.Path); entry.Kind == rootfs.Mask && hostPath != "" {
			paths = append(paths, hostPath)
		}
	}
	return paths
}

func errMoved(hostPath string) error {
	return fmt.Errorf("%s changed while it was checked; copy again", hostPath)
}

// reword drops the flag that a refusal begins with, since a copy has neither.
func reword(err error) error {
	return errors.New(strings.TrimPrefix(strings.TrimPrefix(err.Error(), "--in "), "--out "))
}
