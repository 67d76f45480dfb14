package mounts

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/gitlogins"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/rootfs"
)

const (
	// maxGitLogs and maxGitConfigs bound the files that are read for logins in one tree.
	maxGitLogs    = 256
	maxGitConfigs = 1024
	// maxFilteredBytes keeps the plan within one message.
	maxFilteredBytes = 8 << 20
)

// filterLogins shows git's files without their logins: the configuration with
// all that it includes, and the logs, which quote the URL given to git pull.
func (g *treeGuard) filterLogins(gitFolders []string) {
	var configs, texts []string
	for _, fact := range g.known {
		switch fact.Kind {
		case treerecord.GitConfig:
			configs = append(configs, string(fact.Path))
		case treerecord.GitText:
			texts = append(texts, string(fact.Path))
		}
	}
	for _, folder := range gitFolders {
		configs = append(configs, folder+"/config", folder+"/config.worktree")
	}
	limit := len(configs) + maxGitConfigs
	copies, logs := g.listGitFiles(gitFolders)
	configs = slices.Concat(configs, g.gitConfigs, copies)

	seen := map[string]bool{}
	for i := 0; i < len(configs); i++ {
		if i == limit {
			g.Plan.Unconfine(g.top + " has so many files of git configuration that the logins in some are shown")
			break
		}
		g.filterFile(configs[i], treerecord.GitConfig, seen, func(text string) string {
			config := gitlogins.FromConfig(text)
			configs = append(configs, g.namedInConfig(path.Dir(configs[i]), config.Includes)...)
			// Git opens these from the top of the working tree.
			for _, store := range g.namedInConfig(path.Dir(path.Dir(configs[i])), config.Stores) {
				if source, found := g.followSymlinks(g.top, store); found && !source.IsDir() {
					g.hideSecrets([]secret{{path: source.Path}})
				}
			}
			return config.Text
		})
	}
	for _, name := range slices.Concat(texts, logs) {
		g.filterFile(name, treerecord.GitText, seen, gitlogins.FromText)
	}
}

// listGitFiles lists the copies of the configuration in some git folders, and the other files where git writes a URL.
func (g *treeGuard) listGitFiles(gitFolders []string) (copies, logs []string) {
	remaining := maxGitLogs
	for _, folder := range gitFolders {
		entries, whole := g.Host.List(folder)
		for _, entry := range entries {
			switch name := path.Join(folder, entry.Name); {
			case strings.HasPrefix(entry.Name, "config"):
				copies = append(copies, name)
			case entry.Name == "FETCH_HEAD":
				logs = append(logs, name)
			case entry.Kind == unix.S_IFDIR && slices.Contains([]string{"logs", "remotes", "branches"}, entry.Name) && !g.hiddenByName(name):
				inner, all := g.Host.ListBeneath(name, remaining)
				logs, remaining, whole = append(logs, regularFiles(inner)...), remaining-len(inner), whole && all
			}
		}
		if !whole {
			g.Plan.Unconfine(fmt.Sprintf("git has more than %d reflogs in %s, and a login in one of the rest would be shown", maxGitLogs, g.top))
		}
	}
	return copies, logs
}

// namedInConfig makes paths absolute, and keeps those in the tree. A program may have written them.
func (g *treeGuard) namedInConfig(dir string, names []string) (paths []string) {
	for _, name := range names[:min(len(names), maxGitConfigs)] {
		if rest, inHome := strings.CutPrefix(name, "~/"); inHome {
			name = path.Join(os.Getenv("HOME"), rest)
		} else {
			name = hostfs.From(dir, name)
		}
		if rootfs.Within(name, g.top) && !strings.Contains(name, "\x00") {
			paths = append(paths, name)
		}
	}
	return paths
}

func (g *treeGuard) filterFile(name string, kind treerecord.Kind, seen map[string]bool, filter func(string) string) {
	if seen[name] || !g.reaches(name) || g.hiddenByName(name) {
		return
	}
	seen[name] = true
	source, found := g.followSymlinks(g.top, name)
	if _, done := g.filtered[source.Path]; done || !found || source.IsDir() || g.hiddenByName(source.Path) || g.secrets.Covers(source.Path) {
		return
	}
	text, whole := g.Host.Read(source.Path, hostfs.MaxWholeFile)
	if len(text) > hostfs.MaxWholeFile {
		g.Host.Refuse("%s is over %d MiB, too large to look through for logins; shorten it, leave it out with --hide, or add --allow-secrets", source.Path, hostfs.MaxWholeFile>>20)
	}
	if !whole {
		return
	}
	filtered := filter(text)
	if filtered == text || g.sameAsInGit([]string{source.Path})[source.Path] {
		return
	}
	g.learn(g.top, kind, source.Path, "")
	g.showFiltered(source, filtered, kind == treerecord.GitText)
}

// showFiltered shows text in place of a host file's own. Git adds to a log on
// every commit, so a log must be writable even where its changes go nowhere.
func (e *Editor) showFiltered(source rootfs.Source, text string, isLog bool) {
	e.filtered[source.Path] = text
	total := 0
	for _, text := range e.filtered {
		total += len(text)
	}
	if total > maxFilteredBytes {
		e.Host.Refuse("git's files with logins in them, such as %s, come to more than %d MiB; leave that one out with --hide, or add --allow-secrets", source.Path, maxFilteredBytes>>20)
	}

	e.pinAncestors(path.Dir(source.Path))
	for _, place := range e.shownWithin(source.Path) {
		share := e.ShareAt(place)
		entry := rootfs.Entry{Kind: rootfs.Mask, Path: place, Text: text, Writable: share.Writable && (isLog || share.Kind != rootfs.Share)}
		if e.Plan.Identity.RemapRoot && source.UID != share.Source.UID && source.Mode&unix.S_IROTH == 0 {
			entry = rootfs.Entry{Kind: rootfs.Mask, Path: place} // root could read it, but the program could not have
		}
		e.mask(entry)
		if entry.Writable && share.Kind == rootfs.Share {
			e.Plan.Warn(source.Path + " has a login in it, so the program gets a copy without, and what git adds to that is not saved")
		}
	}
	if slices.ContainsFunc(e.inputs, func(in *Tree) bool { return rootfs.Within(path.Dir(source.Path), in.Source.Path) }) {
		e.Plan.Note(source.Path + " is copied without its logins")
	}
}
