package nsjail

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/advice"
	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/cache"
	"github.com/jail/jail/nsjail/internal/filter"
	"github.com/jail/jail/nsjail/internal/gateway"
	"github.com/jail/jail/nsjail/internal/imageroot"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/toolchain"
	"github.com/jail/jail/nsjail/internal/transfer"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/seccomp"
)

// The steps of resolve that only an option needs.

func (d *draft) resolveLayers() error {
	p := d.policy
	for _, layer := range slices.Concat(p.Without, p.Require) {
		if !slices.Contains([]Layer{Namespaces, Landlock, Seccomp, Cgroup}, layer) {
			return fmt.Errorf("there is no layer %q; the layers are namespaces, landlock, seccomp and cgroup", layer)
		}
		if slices.Contains(p.Without, layer) && slices.Contains(p.Require, layer) {
			return fmt.Errorf("--without %s contradicts --require %[1]s; drop one", layer)
		}
	}
	d.Setup.Bare, d.NoLandlock = slices.Contains(p.Without, Namespaces), slices.Contains(p.Without, Landlock)
	d.NoSeccomp, d.NoCgroup = slices.Contains(p.Without, Seccomp), slices.Contains(p.Without, Cgroup)
	d.RequireCgroup = slices.Contains(p.Require, Cgroup)
	return nil
}

func (d *draft) refusePlantedLinks() error {
	var names []string
	option.EachPath(d.policy, func(o *option.Option, name *string) {
		switch o.Path {
		case option.Granted:
			names = append(names, *name)
		case option.Program:
			names = append(names, path.Dir(*name)) // a venv's python is itself a symlink that leads out
		}
	})
	return d.mounts.RefusePlantedLinks(names)
}

func (d *draft) resolveTools() (err error) {
	d.toolPath, err = toolchain.Share(d.mounts, d.policy.Tools)
	return err
}

func (d *draft) guardHostFiles() error {
	_, logFiles := d.logFiles(false)
	return d.mounts.GuardHostFiles(logFiles, d.cmd.programs(), d.policy.Protect, d.policy.Seccomp)
}

func (d *draft) logFiles(opened bool) (names, files []string) {
	return audit.FilesOf(d.policy.Audit, opened)
}

func (d *draft) checkFiles() error {
	return d.mounts.CheckFiles(slices.Sorted(maps.Keys(d.policy.Files)))
}

func (d *draft) resolveNetwork() (err error) {
	d.gateway, err = gateway.Plan(&d.Builder, d.mounts, networkRequest(d.policy, d.cmd.Foreign), d.cmd.programs(), d.policy.Seccomp == "strict")
	return err
}

func networkRequest(p *Policy, foreign bool) gateway.Request {
	return gateway.Request{
		AllowHosts: p.AllowHosts, AllowURLs: p.AllowURLs, AllowInternet: p.AllowInternet, Secrets: p.Secrets, AddHosts: p.AddHosts, Publish: p.Publish,
		AllowPackages: p.AllowPackages, PackageFiles: p.PackageFiles, WithDeps: p.WithDeps, Foreign: foreign,
	}
}

// resolveOtherProfile deals with a profile in a file, or with none.
func (d *draft) resolveOtherProfile() (err error) {
	if d.WritesToHost {
		d.Spawn.Guard = seccomp.SetIDGuard()
	}
	switch {
	case !d.NoSeccomp:
		if d.profile, err = filter.Load(d.Profile, d.cmd.programs()); err != nil {
			return err
		}
		d.Profile, d.Spawn.Filter = d.profile.Path, d.profile.Program
		return nil
	case d.policy.Seccomp != "":
		return fmt.Errorf("--seccomp %s contradicts --without seccomp; drop one", d.policy.Seccomp)
	case !d.Setup.Bare:
		d.Unconfine("the limits and priority of the sandbox's PID 1, and the limit on core dumps, can be changed")
	}
	d.Profile = "none"
	return nil
}

func (d *draft) resolveTrace() (err error) {
	if d.NoSeccomp {
		return errors.New("--trace watches through the seccomp filter; drop it, or drop --without seccomp")
	}
	if d.Spawn.Filter, err = seccomp.Watching(d.Spawn.Filter); err != nil {
		return fmt.Errorf("--trace: %w; trace with --seccomp default", err)
	}
	d.Note("every path that the program looks up is traced")
	return nil
}

// attachments lists the attachments of a frozen plan. They finish in the reverse order, so
// the changes are listed before any output can land in a tree, and the outputs are copied before their layers go.
func (d *draft) attachments(p *plan.Plan, view *mounts.View) (list []sandbox.Attachment) {
	if d.origin != nil {
		list = append(list, d.origin.Attachment(view))
	}
	var trees *transfer.Trees
	if view.HasTrees() || view.LayersOnDisk() {
		trees = &transfer.Trees{Plan: p, View: view, Origin: d.origin, Keep: d.policy.Keep, Gitignore: d.policy.Gitignore, Exclude: d.policy.Exclude}
		list = append(list, transfer.Layers{Trees: trees})
	}
	if d.policy.OutDir != "" || d.policy.CaptureOutputs {
		list = append(list, &transfer.Outputs{Dir: d.policy.OutDir, MaxBytes: p.Limits.DiskBytes, View: view})
	}
	if trees != nil {
		list = append(list, trees)
	}
	if p.Resident {
		list = append(list, &transfer.Saver{Plan: p, View: view, Trees: trees, Origin: d.origin, Image: d.image})
	}
	if len(d.policy.Files) > 0 {
		list = append(list, &transfer.Files{Texts: d.policy.Files, Identity: p.Identity, View: view})
	}
	if d.caches != nil {
		list = append(list, &cache.Layers{Set: d.caches, Plan: p})
	}
	if d.image != nil {
		list = append(list, &imageroot.Lock{Image: d.image})
	}
	list = append(list, view.Guard())
	if d.profile != nil {
		list = append(list, d.profile)
	}
	if d.policy.Trace {
		list = append(list, &advice.Trace{View: view, InImage: d.image != nil})
	}
	if d.gateway != nil {
		list = append(list, d.gateway)
	}
	return list
}

// explain adds to a failed run what may have caused the failure.
func (r *run) explain(verdict sandbox.Verdict) {
	if caveat := landlock.Caveat(r.result.Layers.LandlockABI); caveat != "" && verdict.Status == sandbox.Exited {
		r.recorder.Warn(caveat)
	}
	if p := &r.cmd.Policy; r.cmd.HostHints && r.view != nil && verdict.ExitCode != sandbox.ExitRefused {
		advice.Failure{Spawn: r.program.Spawn, View: r.view, Verdict: verdict, InImage: p.Image != "", Traced: p.Trace}.DenyUnsharedFiles(r.recorder)
	}
}
