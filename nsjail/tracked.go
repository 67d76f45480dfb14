package nsjail

import (
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/gitindex"
	"github.com/jail/jail/rootfs"
)

// maxComparedNames bounds a secret folder whose files are compared with git's, one by one.
const maxComparedNames = 256

// lessWhatGitHas leaves out what the program could read from git anyway. Hiding
// that would protect nothing, and git would see it as changed.
//
// A program can write the index, so an entry counts only if it names the hash of
// a file's content. Whoever can name that has the content already.
func (g *treeGuard) lessWhatGitHas(secrets []secret) (rest []secret) {
	var files []string
	beneath := map[string][]listed{}
	for _, secret := range secrets {
		if !secret.folder {
			files = append(files, secret.path)
		} else if g.workTreeOf(secret.path) != "" {
			var lenient inspector // after an error the whole folder is hidden
			if inner, whole := lenient.listBeneath(secret.path, maxComparedNames); whole && lenient.err == nil {
				beneath[secret.path] = inner
				files = append(files, regularFiles(inner)...)
			}
		}
	}
	inGit := g.sameAsInGit(files)
	wholeAgain := map[string]bool{}
	for _, folder := range secrets {
		// One lucky guess, as of an empty file, must not open a folder that was hidden whole.
		if folder.known && slices.ContainsFunc(regularFiles(beneath[folder.path]), func(name string) bool { return !inGit[name] }) {
			wholeAgain[folder.path] = true
		}
	}
	for _, name := range slices.Collect(maps.Keys(inGit)) {
		for dir := path.Dir(name); !inGit[dir]; dir = path.Dir(dir) {
			inGit[dir] = true
		}
	}
	for _, outer := range secrets {
		if !inGit[outer.path] || wholeAgain[outer.path] {
			rest = append(rest, outer)
			continue
		}
		for _, entry := range beneath[outer.path] {
			if inGit[path.Dir(entry.name)] && !inGit[entry.name] && entry.kind != unix.S_IFLNK {
				rest = append(rest, secret{path: entry.name, folder: entry.kind == unix.S_IFDIR})
			}
		}
	}
	return rest
}

func regularFiles(entries []listed) (names []string) {
	for _, entry := range entries {
		if entry.kind == unix.S_IFREG {
			names = append(names, entry.name)
		}
	}
	return names
}

// sameAsInGit picks the resolved files whose content is what git's index names. It reads each index once.
func (g *treeGuard) sameAsInGit(files []string) map[string]bool {
	byWorkTree := map[string][]string{}
	for _, name := range files {
		if top := g.workTreeOf(name); top != "" {
			byWorkTree[top] = append(byWorkTree[top], name[len(top)+1:])
		}
	}
	same := map[string]bool{}
	for top, names := range byWorkTree {
		for name, object := range g.guards.tracked(*g.workTrees[top], names) {
			if text, whole := g.guards.peek(top+"/"+name, maxWholeFile); whole && gitindex.Holds(object, []byte(text)) {
				same[top+"/"+name] = true
			}
		}
	}
	return same
}

// workTreeOf returns the top of the working tree that a resolved path lies in,
// if the program gets both it and its repository.
func (g *treeGuard) workTreeOf(name string) string {
	gives := func(hostPath string) bool { return rootfs.Within(hostPath, g.top) || g.gives(hostPath) }
	for top := path.Dir(name); top != "/" && gives(top); top = path.Dir(top) {
		found, cached := g.workTrees[top]
		if !cached {
			found = g.guards.findRepository(top + "/.git")
			g.workTrees[top] = found
		}
		if found != nil && gives(found.own) && gives(found.common) && !g.guards.isCovered(found.common+"/objects") {
			return top
		} else if found != nil {
			break
		}
	}
	return ""
}

// tracked returns the object names of those paths that a repository's index has.
func (i *inspector) tracked(r repository, names []string) map[string]string {
	var opened []io.Closer
	defer func() {
		for _, file := range opened {
			file.Close()
		}
	}()
	open := func(name string) io.Reader {
		// A symlink could lead to the index of a repository that the program does not get.
		if name = path.Join(r.own, name); i.kindOf(name) == unix.S_IFREG {
			if file := i.open(name); file != nil {
				opened = append(opened, file)
				return file
			}
		}
		return nil
	}
	openShared := open
	if own, _ := i.list(r.own); !slices.ContainsFunc(own, func(entry listed) bool { return strings.HasPrefix(entry.name, gitindex.SharedPrefix) }) {
		openShared = nil
	}
	hashBytes := gitindex.SHA1
	if config := strings.Join(strings.Fields(i.readSmall(r.common+"/config")), ""); strings.Contains(strings.ToLower(config), "objectformat=sha256") {
		hashBytes = gitindex.SHA256
	}
	return gitindex.Tracked(open("index"), hashBytes, names, openShared)
}
