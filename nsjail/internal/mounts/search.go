package mounts

import (
	"path"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
)

// The search's budget counts work and not time, so that a busy host hides as much as an idle one.
const (
	// searchBudget is in names. Opening a folder takes as long as reading folderCost of them,
	// and one more for every pathBytesPerName of its path.
	searchBudget     = 12_000
	folderCost       = 16
	pathBytesPerName = 16
	// maxSearchPath leaves room within PATH_MAX for a name, and for another place inside.
	maxSearchPath = 3072
	// maxOriginals bounds the symlinks and other pointers that are noted in a tree.
	maxOriginals = 1024
)

var (
	// dependencyFolders are skipped by name alone, since a program could plant a marker such as pyvenv.cfg.
	dependencyFolders = []string{
		"node_modules", "bower_components", ".pnpm-store", ".yarn", "vendor", "Pods",
		".venv", "venv", "site-packages", "dist-packages", ".tox", ".nox", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache",
		".hg", ".svn",
	}
	// installedFolders are skipped in a toolchain as well.
	installedFolders = []string{
		"lib", "lib64", "libexec", "include", "share", "src", "test", "pkg", "pkgs", "envs", "conda-meta", "toolchains", "versions", "installs", "plugins",
	}
)

// A survey is what the search of a tree found, nearest the top first. Only the last name in a path may be a symlink.
type survey struct {
	// credentials have the names of credentials.
	credentials []string
	// repositories are whatever is called .git, and the folders that look like bare repositories.
	repositories []string
	// gitConfigs are the configuration files outside git's folders.
	gitConfigs []string
	// originals are symlinks, and files called .python-version or .git.
	originals []string
}

type searcher struct {
	*treeGuard
	toolchain bool
	budget    int
	// queue has the lowest rank first.
	queue []siblings
}

// search looks through the tree, breadth first.
func (g *treeGuard) search() {
	if path.Base(g.top) == ".git" {
		g.repositories = []string{g.top}
		return
	}
	x := &searcher{treeGuard: g, toolchain: slices.Contains(g.toolchains, g.top), budget: searchBudget}
	x.searchFolder(g.top, 1)
	for len(x.queue) > 0 && g.Host.Err == nil {
		next := x.queue[0]
		x.queue = x.queue[1:]
		for _, name := range next.names {
			dir := path.Join(next.parent, name)
			if x.budget <= 0 {
				g.Plan.Unconfine("the search of " + g.top + " for secrets and repositories ran out of budget at " + dir + "; name what is secret in the rest with --hide")
				return
			}
			x.searchFolder(dir, next.rank)
		}
	}
}

func (x *searcher) searchFolder(dir string, rank float64) {
	if x.hiddenByName(dir) || x.state[dir] {
		return
	}
	var inner []string
	gitNames, first := 0, len(x.credentials)
	visit := func(entry hostfs.Entry) {
		x.budget--
		if entry.Name == "HEAD" || entry.Name == "objects" || entry.Name == "refs" {
			gitNames++
		}
		if x.note(dir, entry) && !x.skips(dir, entry.Name) {
			inner = append(inner, entry.Name)
		}
	}
	x.budget -= folderCost + len(dir[len(x.top):])/pathBytesPerName
	if !x.Host.Scan(dir, hostfs.MaxListedBytes, visit) {
		x.Plan.Unconfine("the search for secrets ran out of budget in " + dir + ", which is too large or too private to list, so only the usual names are sure to be hidden there")
		x.probeUsualNames(dir, visit)
	}
	slices.Sort(x.credentials[first:])
	if gitNames >= 3 {
		x.repositories = append(x.repositories, dir)
	}
	switch {
	case len(inner) == 0:
	case len(dir) > maxSearchPath:
		x.Plan.Unconfine("the search of " + x.top + " for secrets ran out of budget in folders that lie too deep")
	default:
		rank *= float64(len(inner) + 1)
		at := sort.Search(len(x.queue), func(i int) bool { return x.queue[i].rank > rank })
		x.queue = slices.Insert(x.queue, at, siblings{dir, inner, rank})
	}
}

func (x *searcher) probeUsualNames(dir string, visit func(hostfs.Entry)) {
	names := slices.Concat([]string{".git"}, usualSecrets, credentialFiles, projectCredentials, credentialFolders)
	for _, name := range credentialPaths {
		first, _, _ := strings.Cut(name, "/")
		names = append(names, first)
	}
	for _, name := range slices.Compact(names) {
		x.budget -= folderCost / 4
		if kind := x.Host.KindOf(path.Join(dir, name)); kind != 0 {
			visit(hostfs.Entry{Name: name, Kind: kind})
		}
	}
}

// note adds a name to the survey, and reports whether it is a folder to look into.
func (x *searcher) note(dir string, entry hostfs.Entry) bool {
	name, isFolder := entry.Name, entry.Kind == unix.S_IFDIR
	add := func(list *[]string, name string) { *list = append(*list, path.Join(dir, name)) }
	if (entry.Kind == unix.S_IFLNK || name == ".python-version" || name == ".git" && !isFolder) && len(x.originals) < maxOriginals {
		add(&x.originals, name)
	}
	switch {
	case name == ".git":
		add(&x.repositories, name)
		return false
	case name == ".gitconfig", name == ".gitmodules", name == ".lfsconfig":
		add(&x.gitConfigs, name)
	case isCredentialName(name), !isFolder && isCredentialFile(dir, name):
		add(&x.credentials, name)
		return isFolder && x.Request.AllowSecrets
	case (name[0] == '.' || name == "etc") && entry.Kind != unix.S_IFREG:
		for _, inner := range credentialPaths {
			if first, _, _ := strings.Cut(inner, "/"); first == name {
				x.budget -= folderCost / 4
				add(&x.credentials, inner)
			}
		}
	}
	return isFolder
}

func (x *searcher) skips(dir, name string) bool {
	parent := path.Base(dir)
	return slices.Contains(dependencyFolders, name) ||
		parent == "objects" && len(name) == 2 && strings.Trim(name, "0123456789abcdef") == "" || // a bare repository's
		x.toolchain && (slices.Contains(installedFolders, name) || slices.Contains(installedFolders, parent))
}

// siblings are the folders in one parent. Their rank grows with their depth, with
// their number, and with the number beside each folder above. So one crowded branch,
// be it data or a program's doing, cannot use up the budget before the others have had their turn.
type siblings struct {
	parent string
	names  []string
	rank   float64
}
