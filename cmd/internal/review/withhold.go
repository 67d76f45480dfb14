package review

import (
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/rootfs/workspace"
)

// rules decide which changes are withheld on their own account: those that could
// make the host run the program's code, or lose work that the program never saw.
// They depend on these fields alone, and change nothing.
type rules struct {
	// at has every change that is not yet applied, by path.
	at map[string]*change
	// protected and began are the manifest's.
	protected []workspace.Text
	began     time.Time
	// gitControls are the config files and hooks of the host's repositories, wherever they are kept.
	gitControls map[string]bool
	hostNow     hostReader
}

// A hostReader is what the rules ask about the host's files.
type hostReader interface {
	stat(name string) unix.Stat_t
	names(folder string) ([]string, error)
	readlink(name string) (string, error)
}

// A reason keeps a change from being applied unless the user names top, or a path beneath it.
type reason struct{ top, why string }

// whyWithheld is nil for a change that may be applied. A change in a git folder also has to pass [repository.place].
func (r *rules) whyWithheld(c *change) *reason {
	if always := r.alwaysWithheld(c); always != nil || c.repository != "" {
		return always
	}
	root := string(c.tree.Root)
	if top := runUnaskedAt(root, string(c.Path)); top != "" {
		return &reason{top, "the host may run it unasked"}
	} else if top := r.gitControlAt(c.path); top != "" {
		return &reason{top, "git's config or a link among its hooks names it, so git may run it"}
	}
	place := root
	for name := range strings.SplitSeq(string(c.Path), "/") {
		place = path.Join(place, name)
		if why := r.completesRepository(place); why != "" {
			return &reason{place, why}
		}
	}
	switch name := path.Base(c.path); {
	case c.New.Is(workspace.Link) && r.escapes(c.path, string(c.New.Target), root, new(maxLinks)):
		return &reason{c.path, "it is a link that leaves the tree"}
	case c.New.Is(workspace.Link) && leadsToListed(name):
		return &reason{c.path, "the host may run what it leads to unasked"}
	case c.Old.Is(workspace.Link) && strings.HasPrefix(name, ".env"):
		return &reason{c.path, "the next run would no longer hide what it led to"}
	case c.removesFolder() && !c.Stale:
		if unseen := r.unseenIn(c.path); unseen != "" {
			return &reason{c.path, "it holds " + unseen + ", which the program was not given"}
		}
	}
	return nil
}

// unseenIn returns a name that a removed folder has had since before the run, and that the run
// did not delete. The program cannot have seen it, as a copy leaves out what is hidden.
func (r *rules) unseenIn(folder string) string {
	names, _ := r.hostNow.names(folder) // apply reports a failure as a conflict
	for _, name := range names {
		inner := path.Join(folder, name)
		if r.at[inner] != nil {
			continue
		}
		if changed := r.hostNow.stat(inner).Ctim; changed.Nano() < r.began.UnixNano() {
			return name
		}
	}
	return ""
}

// alwaysWithheld has the reasons that naming a folder above the change does not lift.
func (r *rules) alwaysWithheld(c *change) *reason {
	// The run listed them under the name that the folder had then.
	for _, root := range append(formerRoots(c.tree), string(c.tree.Root)) {
		name := path.Join(root, string(c.Path))
		for _, protected := range r.protected {
			if rootfs.Within(name, string(protected)) || !c.New.Is(workspace.Folder) && rootfs.Within(string(protected), name) {
				return &reason{c.path, "it would alter jail or jailctl, or the rules of the next run"}
			}
		}
	}
	if c.Held != "" {
		return &reason{c.path, c.Held}
	}
	return nil
}

// completesRepository says why a path would make git obey its folder, whichever of the parts came first.
// Git takes any folder with a HEAD, and objects or a commondir, for a bare repository,
// and obeys its config and hooks. So a program need not write to .git to plant one.
func (r *rules) completesRepository(place string) (why string) {
	folder := path.Dir(place)
	isPlace := func(name string) bool { return strings.EqualFold(name, path.Base(place)) }
	isControl := slices.ContainsFunc(git.Controls, isPlace)
	if !isControl && (r.at[place] == nil || !slices.ContainsFunc([]string{"HEAD", "objects", "refs"}, isPlace)) {
		return ""
	}
	existed := func(name string) bool { return r.existed(path.Join(folder, name)) }
	has := func(name string) bool {
		return isPlace(name) || existed(name) || slices.ContainsFunc([]string{name, strings.ToLower(name)}, func(name string) bool {
			return r.at[path.Join(folder, name)] != nil
		})
	}
	switch {
	case !has("HEAD") || !has("objects") && !has("commondir"):
		return ""
	case isControl:
		return "git may run what it names"
	case slices.ContainsFunc(git.Controls, existed):
		return "it would make a repository of its folder, and git may run what the config or hooks there name"
	}
	return ""
}

const maxLinks = 40

// escapes reports whether a symlink could lead out of root, whichever of the changes are applied.
// links is how many more symlinks it may follow.
func (r *rules) escapes(link, target, root string, links *int) bool {
	*links--
	if *links < 0 {
		return true
	}
	place := path.Dir(link)
	if path.IsAbs(target) {
		if !rootfs.Within(target, root) {
			return true
		}
		place, target = root, target[len(root):]
	}
	names, descended := strings.Split(target, "/"), false
	for i, name := range names {
		if name == "" || name == "." {
			continue
		}
		// Where ".." leads from a name depends on what that name turns out to be.
		if name == ".." && (descended || place == root) {
			return true
		}
		place = path.Join(place, name)
		if name == ".." {
			continue
		}
		descended = true
		rest := "/" + strings.Join(names[i+1:], "/")
		if c := r.at[place]; c != nil && c.New.Is(workspace.Link) && r.escapes(place, string(c.New.Target)+rest, root, links) {
			return true
		}
		if onHost, err := r.hostNow.readlink(place); err == nil && r.escapes(place, onHost+rest, root, links) {
			return true
		}
	}
	return false
}

// existed reports whether the host had a path before any of the remaining changes, even if an apply was interrupted.
func (r *rules) existed(name string) bool {
	if c := r.at[name]; c != nil {
		return c.Old != nil
	}
	return r.hostNow.stat(name).Mode != 0
}

// gitControlAt returns the outermost hooks folder or included config that a path lies in or is, or "".
func (r *rules) gitControlAt(name string) string {
	for end := 1; end <= len(name); end++ {
		if (end == len(name) || name[end] == '/') && r.gitControls[name[:end]] {
			return name[:end]
		}
	}
	return ""
}

// venvParts are what a venv adds to a folder that also holds other things.
var venvParts = []string{"pyvenv.cfg", "bin", "include", "lib", "lib64"}

// bundleEnvironments withholds all of a venv, conda environment or node_modules
// if any of it is withheld, since one without its programs is of no use.
func (p *plan) bundleEnvironments() {
	find := outermost(p.environmentAt)
	byTop := map[string][]*change{}
	var tops []string
	for _, c := range p.changes {
		if c.repository != "" {
			continue
		}
		top := find(c.folder(), string(c.tree.Root))
		if config := path.Dir(c.path) + "/pyvenv.cfg"; top == "" && p.at[config] != nil && slices.Contains(venvParts, path.Base(c.path)) {
			top = config
		}
		if top != "" && byTop[top] == nil {
			tops = append(tops, top)
		}
		byTop[top] = append(byTop[top], c)
	}
	for _, top := range tops {
		i := slices.IndexFunc(byTop[top], func(c *change) bool { return c.withheld != nil })
		if i < 0 {
			continue
		}
		b, first := p.newBundle(top, "the environment"), byTop[top][i].withheld
		b.withhold(top, "an environment lands whole or not at all, and a part is held back ("+p.short(first.top)+": "+first.why+")")
		for _, c := range byTop[top] {
			// Naming the environment lifts the reasons within it, but not one about a folder above it.
			if c.withheld != nil && strings.HasPrefix(c.withheld.top, strings.TrimSuffix(top, "/pyvenv.cfg")+"/") {
				c.withheld = p.alwaysWithheld(c)
			}
			b.add(c)
		}
	}
}

// environmentAt returns the path that names the environment that a folder is, or is a part of.
func (p *plan) environmentAt(folder, root string) string {
	if folder == root {
		return ""
	}
	c := p.at[folder]
	for _, marker := range []string{folder + "/pyvenv.cfg", folder + "/conda-meta"} {
		// A marker that a program drops into src does not make all of src one thing to accept unread.
		if p.existed(marker) || p.at[marker] != nil && c != nil && c.makesFolder() {
			return folder
		}
	}
	if config := path.Dir(folder) + "/pyvenv.cfg"; p.at[config] != nil && slices.Contains(venvParts, path.Base(folder)) {
		return config
	} else if path.Base(folder) == "node_modules" {
		return folder
	}
	return ""
}
