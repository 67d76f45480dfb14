package mounts

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// Protect keeps the program from altering a host path that a later run will
// trust. The path is read-only in every writable share, --out does not replace
// it, and jailctl apply withholds changes to it.
func (e *Editor) Protect(hostPath string) {
	e.protected.Add(hostPath)
	for _, place := range e.ShownAt(hostPath) {
		e.pinReadOnly(place)
	}
}

// ProtectName is Protect for a name that may be absent or a symlink. Nothing can
// be mounted on those, so their folder is made read-only.
func (e *Editor) ProtectName(name string) {
	e.protected.Add(name)
	if source, found := e.Host.Resolve(name); found {
		e.Protect(source.Path)
		if source.Path == name {
			return
		}
	}
	for _, place := range e.ShownAt(path.Dir(name)) {
		if share := e.ShareAt(place); share.Path != place {
			e.pinReadOnly(place)
		} else if isWritableShare(*share) {
			e.Plan.Warn("the program could plant " + name + ", which jail would trust; put jail and jailctl side by side, or outside the share")
		}
	}
}

func (v *View) Protected() []string { return slices.Sorted(maps.Keys(v.protected)) }

// KeptFromOutputs returns the resolved folder for outputs, and what they must
// not replace there: secrets, git's hooks and config, and jail's own files.
func (v *View) KeptFromOutputs() (dir string, kept hostfs.Set) {
	kept = hostfs.Set{}
	maps.Copy(kept, v.secrets)
	maps.Copy(kept, v.gitControls)
	// A secret at or above the folder was found through another share. The caller named the folder, so it may be written.
	maps.DeleteFunc(kept, func(name string, _ bool) bool { return rootfs.Within(v.outDir, name) })
	maps.Copy(kept, v.state)
	maps.Copy(kept, v.protected)
	return v.outDir, kept
}

// ProtectLaunchers protects the programs that run unconfined next time. Their names need not be resolved.
func (e *Editor) ProtectLaunchers(programs helper.Programs) error {
	if len(e.changeablePaths()) == 0 {
		return nil
	}
	names := []string{helper.LauncherName, helper.Name}
	for _, program := range []string{helper.Self, programs.Launcher, programs.Helper} {
		source, found := e.Host.Resolve(program)
		if !found {
			continue
		}
		e.Protect(source.Path)
		for _, name := range names {
			sibling := path.Join(path.Dir(source.Path), name)
			if slices.Contains(names, path.Base(source.Path)) {
				e.ProtectName(sibling)
			} else {
				// A library's user may build in the share, whose folder must then stay writable.
				e.protected.Add(sibling, hostfs.ResolveExisting(sibling))
			}
		}
	}
	// The name that we were started by may be a symlink, which could be replaced too.
	if invoked, err := exec.LookPath(os.Args[0]); err == nil {
		absolute, _ := hostfs.Abs(invoked)
		if links := rootfs.LinksTo(absolute); len(links) > 0 && path.Base(links[0].Path) == path.Base(absolute) {
			e.ProtectName(links[0].Path)
		}
	}
	return e.Host.Err
}

// ProtectRules protects the files that the next run's policy will be read from, and the symlinks that lead to them.
func (e *Editor) ProtectRules(names []string) error {
	for _, name := range names {
		absolute, _ := hostfs.Abs(name)
		if link := rootfs.PlantedLink(absolute, e.canReplace); link != "" {
			return errors.New("the path to " + name + " has the link " + link + ", which the program could change; name the file itself")
		}
		if source, found := e.Host.Resolve(name); found && path.IsAbs(source.Path) { // a pipe has no path
			e.Protect(source.Path)
			for _, link := range rootfs.LinksTo(absolute) {
				e.protected.Add(link.Path)
			}
		}
	}
	return e.Host.Err
}

// canReplace reports whether this run's program could replace a host symlink.
func (v *View) canReplace(link rootfs.Entry) bool {
	return slices.ContainsFunc(v.ShownAt(link.Path), v.writesThrough)
}

// ProtectCaches keeps the program from planting a later run's seccomp filter, compiled module, /etc or guest kernel.
func (e *Editor) ProtectCaches() error {
	return errors.Join(e.protectCache(state.Filters), e.protectCache(state.Modules), e.protectCache(state.Packaged),
		e.protectCache(state.Kernels), e.protectCache(state.UnpackedKernels))
}

func (e *Editor) protectCache(folder state.Folder) error {
	dir, err := folder.Path()
	if err != nil {
		return nil // so there is no cache
	}
	cache := hostfs.ResolveExisting(dir)
	e.protected.Add(cache)
	for _, link := range rootfs.LinksTo(dir) { // or it could be replaced by a folder of the program's
		e.protected.Add(link.Path)
		e.pinAncestors(link.Path)
	}
	for _, share := range e.shares {
		if isWritableShare(share) && rootfs.Within(share.Source.Path, cache) {
			return fmt.Errorf("--rw %s: that is jail's %s cache, which no program may write", share.Source.Path, folder.Name)
		}
	}
	for _, place := range e.ShownAt(cache) {
		if mount := e.MountAt(place); e.Plan.WritesToHost && mount.Writable && mount.Kind != rootfs.Mask {
			e.Protect(cache)
			e.guard.caches = append(e.guard.caches, folder)
		}
	}
	return nil
}

// CheckLog refuses a path for the log that the program could redirect or, with no
// namespaces, write to. It reports whether a share shows the log.
func (e *Editor) CheckLog(name string) (shown bool, err error) {
	if link := rootfs.PlantedLink(name, e.canReplace); link != "" {
		return false, fmt.Errorf("the path to %s has the link %s, which the program could change", name, link)
	}
	places := e.ShownAt(hostfs.ResolveCreated(name))
	if e.Plan.Setup.Bare && slices.ContainsFunc(places, e.writesThrough) {
		return false, fmt.Errorf("%s is in a writable share, where it takes namespaces to protect it", name)
	}
	return len(places) > 0, nil
}

// ProtectLog protects all the names that the log can have, and hides the files among them unless secrets are allowed.
func (e *Editor) ProtectLog(names, files []string) {
	e.protected.Add(names...)
	for _, file := range files {
		for _, place := range e.ShownAt(file) {
			switch {
			case e.Plan.Setup.Bare: // CheckLog refuses a writable share
				if !e.Request.AllowSecrets && file == files[0] {
					e.Plan.Unconfine("the log " + file + " can be read in its share")
				}
			case e.Request.AllowSecrets:
				e.pinReadOnly(place)
			default:
				e.hide(place)
			}
		}
	}
}

// HideSessions hides the control sockets, even where secrets are allowed.
func (e *Editor) HideSessions() {
	if dir, err := state.Sessions.Path(); err == nil {
		if sockets, err := rootfs.Resolve(dir); err == nil {
			for _, place := range e.ShownAt(sockets.Path) {
				e.root.Entries = append(e.root.Entries, rootfs.Entry{Kind: rootfs.Mask, Path: place})
			}
		}
	}
}

// GuardHostFiles hides the secrets in what the program gets, and protects what the next run will trust. profile is as in the policy.
func (e *Editor) GuardHostFiles(logFiles []string, programs helper.Programs, rules []string, profile string) error {
	if err := e.HideSecrets(logFiles); err != nil {
		return err
	} else if err := e.ProtectLaunchers(programs); err != nil {
		return err
	}
	if profile != "" && !seccomp.IsBuiltin(profile) {
		rules = append(slices.Clip(rules), profile)
	}
	return e.ProtectRules(rules)
}
