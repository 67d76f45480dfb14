package mounts

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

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
			if slices.ContainsFunc(e.inputs, func(in *Tree) bool { return rootfs.Within(in.Source.Path, hostPath) }) {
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
	e.hide(e.ShownAt(hostPath)...)
	if mount := e.MountAt(hostPath); mount != nil && mount.Kind == rootfs.System || mount == nil && e.root.Packaged != "" && e.BaseHas(hostPath) {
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

// A glob is followed to its end or refused, since a match that was missed would be shown.
const (
	maxGlobNames = 2_000_000
	maxGlobParts = 64
)

// An expansion is the search for what one glob of --hide matches. In a glob, *
// is any part of one name, a leading dot included, and ** is any number of folders.
type expansion struct {
	*Editor
	glob  string
	parts []string
	// shown are the host paths that the program gets, outside which ** does not look.
	shown []string
	// visited holds each resolved folder with the number of parts that led to it.
	visited map[globStep]bool
	names   int

	matches []string
	// matched is set even by a symlink that leads to nothing worth hiding.
	matched bool
}

type globStep struct {
	dir  string
	part int
}

// expandGlob reads a glob in the ways that hostPathsOf reads a name.
func (e *Editor) expandGlob(glob string) *expansion {
	x := &expansion{Editor: e, glob: glob, parts: splitPath(path.Clean(glob)), shown: e.givenPaths(), visited: map[globStep]bool{}}
	if len(x.parts) > maxGlobParts {
		e.Host.Refuse("a glob may have at most %d names in it", maxGlobParts)
		return x
	}
	start := "."
	if path.IsAbs(glob) {
		start = "/"
		if e.root.Packaged != "" {
			x.shown = append(x.shown, rootfs.Merged...)
		}
		for _, entry := range e.root.Entries {
			if entry.Kind == rootfs.System {
				x.shown = append(x.shown, entry.Path)
			}
		}
	}
	if source, found := e.Host.Resolve(start); found {
		x.walk(source.Path, 0, nil)
	}
	for _, share := range e.fromHost() {
		if path.IsAbs(glob) {
			for _, part := range x.partsAfter(splitPath(share.Path)) {
				x.walk(share.Source.Path, part, nil)
			}
		} else if x.parts[0] != ".." {
			x.walk(share.Source.Path, 0, nil)
		}
	}
	return x
}

func splitPath(name string) []string {
	return strings.FieldsFunc(name, func(c rune) bool { return c == '/' })
}

// partsAfter lists where the glob may go on, once it has matched the names of a place inside.
func (x *expansion) partsAfter(names []string) []int {
	at := []int{0}
	for _, name := range names {
		var next []int
		for _, part := range at {
			for ; part < len(x.parts) && x.parts[part] == "**"; part++ {
				next = append(next, part)
			}
			if part < len(x.parts) && matchesName(x.parts[part], name) {
				next = append(next, part+1)
			}
		}
		slices.Sort(next)
		at = slices.Compact(next)
	}
	return at
}

// walk matches the parts from an index on, beneath a resolved path that was reached through links.
func (x *expansion) walk(dir string, part int, links []rootfs.Entry) {
	if x.visited[globStep{dir, part}] || x.Host.Err != nil {
		return
	}
	x.visited[globStep{dir, part}] = true
	if part == len(x.parts) {
		x.matches, x.matched = append(x.matches, dir), true
		x.keepHiddenBehind(links, x.glob, dir)
		return
	}
	pattern := x.parts[part]
	switch {
	case x.state[dir] && !x.Request.AllowSecrets:
	case x.hiddenByName(dir):
		x.matched = true // whatever it holds is hidden already
	case !strings.Contains(pattern, "*"):
		name := path.Join(dir, pattern)
		x.step(hostfs.Entry{Name: name, Kind: x.Host.KindOf(name)}, part+1, links)
	case pattern == "**" && part+1 == len(x.parts):
		x.walk(dir, part+1, links)
	case pattern == "**":
		x.walk(dir, part+1, links)
		for _, entry := range x.listWhere(dir, func(entry hostfs.Entry) bool { return entry.Kind == unix.S_IFDIR }) {
			if slices.ContainsFunc(x.shown, func(top string) bool { return hostfs.Overlaps(entry.Name, top) }) {
				x.walk(entry.Name, part, links)
			}
		}
	default:
		for _, entry := range x.listWhere(dir, func(entry hostfs.Entry) bool { return matchesName(pattern, entry.Name) }) {
			x.step(entry, part+1, links)
		}
	}
}

// step goes on from a name that has matched, which may be absent or a symlink.
func (x *expansion) step(entry hostfs.Entry, part int, links []rootfs.Entry) {
	if entry.Kind != unix.S_IFLNK {
		if entry.Kind != 0 {
			x.walk(entry.Name, part, links)
		}
		return
	}
	x.matched = x.matched || part == len(x.parts)
	follow := x.Host.Resolve
	// A program chooses the names in its tree, so a symlink that a wildcard matches may be planted.
	if strings.Contains(path.Join(x.parts[:part]...), "*") {
		tops := x.givenPaths()
		if i := slices.IndexFunc(tops, func(top string) bool { return rootfs.Within(entry.Name, top) }); i >= 0 {
			follow = func(name string) (rootfs.Source, bool) { return x.followSymlinks(tops[i], name) }
		}
	}
	if source, found := follow(entry.Name); found {
		x.walk(source.Path, part, slices.Concat(links, rootfs.LinksTo(entry.Name)))
	}
}

// listWhere returns the paths of all the names in a folder that keep picks.
func (x *expansion) listWhere(dir string, keep func(hostfs.Entry) bool) (entries []hostfs.Entry) {
	whole := x.Host.Scan(dir, math.MaxInt, func(entry hostfs.Entry) {
		x.names++
		if keep(entry) {
			entries = append(entries, hostfs.Entry{Name: path.Join(dir, entry.Name), Kind: entry.Kind})
		}
	})
	if x.names > maxGlobNames {
		x.Host.Refuse("it takes more than %d names to follow; begin it with the folder that you mean", maxGlobNames)
	} else if !whole && x.Gives(dir) {
		x.Host.Refuse("%s can be entered but not listed; leave it out with another --hide", dir)
	}
	return entries
}

// matchesName gives no meaning to ? and [, unlike path.Match, since names have them.
func matchesName(pattern, name string) bool {
	pieces := strings.Split(pattern, "*")
	if len(pieces) == 1 {
		return name == pattern
	}
	rest, found := strings.CutPrefix(name, pieces[0])
	for i := 1; found && i < len(pieces)-1; i++ {
		_, rest, found = strings.Cut(rest, pieces[i])
	}
	return found && strings.HasSuffix(rest, pieces[len(pieces)-1])
}
