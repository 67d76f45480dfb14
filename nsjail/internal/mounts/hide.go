package mounts

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/rootfs"
)

// hideNamed hides what --hide names. A name that matches nothing is refused,
// since a typo would leave the intended file showing.
func (e *Editor) hideNamed() error {
	// Plain names go first, so that a glob need not look into what they hide.
	names := slices.Clone(e.Request.Hide)
	slices.SortStableFunc(names, func(a, b string) int { return strings.Count(a, "*") - strings.Count(b, "*") })
	for _, name := range names {
		// A name with a * is tried both ways, or a program could dodge the glob by making a file of that very name.
		hostPaths := slices.Concat(e.hostPathsOf(name), e.formerTargets(name))
		matched := len(hostPaths) > 0
		if strings.Contains(name, "*") {
			x := e.expandGlob(name)
			hostPaths, matched = append(hostPaths, x.matches...), matched || x.matched
		}
		if e.Host.Err != nil {
			return fmt.Errorf("--hide %s: %w", name, e.Host.Err)
		} else if !matched {
			return fmt.Errorf("--hide %s: there is no such file on the host or in a share; name one that exists", name)
		} else if len(e.named)+len(hostPaths) > maxMasks {
			return fmt.Errorf("--hide %s: that makes more than %d paths to hide; name their folders instead", name, maxMasks)
		}
		slices.Sort(hostPaths)
		for _, hostPath := range hostPaths {
			if slices.ContainsFunc(e.inputs, func(in *input) bool { return rootfs.Within(in.source.Path, hostPath) }) {
				return fmt.Errorf("--hide %s contradicts an --in that names it, or a part of it; drop one", name)
			}
			e.hideEverywhere(hostPath)
		}
	}
	return nil
}

// hideEverywhere hides a resolved host path even where it was shared by name.
func (e *Editor) hideEverywhere(hostPath string) {
	e.named.Add(hostPath)
	e.pinAncestors(path.Dir(hostPath))
	e.leaveOut(hostPath)
	for _, place := range e.ShownAt(hostPath) {
		e.hide(place)
	}
	if mount := e.MountAt(hostPath); mount != nil && mount.Kind == rootfs.System {
		e.hide(hostPath)
	}
	for _, share := range e.shares {
		if share.Source.Path != "" && rootfs.Within(share.Source.Path, hostPath) {
			e.hide(share.Path)
		}
	}
}

// hostPathsOf resolves a name as a host path, as a path inside, and as one from
// the top of each share. Whichever the caller meant is among them.
func (e *Editor) hostPathsOf(name string) (hostPaths []string) {
	var candidates []string
	if path.IsAbs(name) {
		candidates = []string{name}
	} else if cwd, found := e.Host.Resolve("."); found && name != "" {
		candidates = []string{cwd.Path + "/" + name}
	}
	for _, share := range e.fromHost() {
		inside := hostfs.From(share.Path, name)
		if rootfs.Within(inside, share.Path) && (path.IsAbs(name) || inside != share.Path) {
			candidates = append(candidates, path.Join(share.Source.Path, strings.TrimPrefix(inside, share.Path)))
		}
	}
	for _, candidate := range candidates {
		if source, found := e.Host.Resolve(candidate); found {
			hostPaths = append(hostPaths, source.Path)
			e.keepHiddenBehind(rootfs.LinksTo(candidate), name, source.Path)
		}
	}
	return hostPaths
}

// keepHiddenBehind keeps a program from changing what a --hide means by changing the symlinks that led to target.
func (e *Editor) keepHiddenBehind(links []rootfs.Entry, name, target string) {
	for _, link := range links {
		e.pinAncestors(link.Path)
		e.learn(link.Path, treerecord.Named, target, name)
	}
}

// formerTargets lists what the same --hide reached through symlinks in earlier runs.
func (e *Editor) formerTargets(name string) (hostPaths []string) {
	for _, top := range e.givenPaths() {
		for _, fact := range e.recall(top) {
			if fact.Kind != treerecord.Named || string(fact.Text) != name {
				continue
			}
			if source, found := e.Host.Resolve(string(fact.Path)); found && source.Path == string(fact.Path) {
				hostPaths = append(hostPaths, source.Path)
			}
		}
	}
	return hostPaths
}
