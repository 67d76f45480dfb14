package mounts

import (
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/git"
)

// maxComparedNames bounds a secret folder whose files are compared with git's, one by one.
const maxComparedNames = 256

// exceptTracked leaves out what the program could read from git anyway. Hiding
// that would protect nothing, and git would see it as changed.
//
// A program can write the index, so an entry counts only if it names the hash of
// a file's content. Whoever can name that has the content already.
func (g *treeGuard) exceptTracked(secrets []secret) (rest []secret) {
	var files []string
	beneath := map[string][]hostfs.Entry{}
	for _, secret := range secrets {
		if !secret.folder {
			files = append(files, secret.path)
		} else if g.workTreeOf(secret.path) != "" {
			var lenient hostfs.Inspector // after an error the whole folder is hidden
			if inner, whole := lenient.ListBeneath(secret.path, maxComparedNames); whole && lenient.Err == nil {
				beneath[secret.path] = inner
				files = append(files, regularFiles(inner)...)
			}
		}
	}
	inGit := g.sameAsInGit(files)
	staysWhole := map[string]bool{}
	for _, folder := range secrets {
		// A program may guess one file's hash, as of an empty one. That must not expose a folder that was hidden whole.
		if folder.known && slices.ContainsFunc(regularFiles(beneath[folder.path]), func(name string) bool { return !inGit[name] }) {
			staysWhole[folder.path] = true
		}
	}
	for _, name := range slices.Collect(maps.Keys(inGit)) {
		for dir := path.Dir(name); !inGit[dir]; dir = path.Dir(dir) {
			inGit[dir] = true
		}
	}
	for _, outer := range secrets {
		if !inGit[outer.path] || staysWhole[outer.path] {
			rest = append(rest, outer)
			continue
		}
		for _, entry := range beneath[outer.path] {
			if inGit[path.Dir(entry.Name)] && !inGit[entry.Name] && entry.Kind != unix.S_IFLNK {
				rest = append(rest, secret{path: entry.Name, folder: entry.Kind == unix.S_IFDIR})
			}
		}
	}
	return rest
}

func regularFiles(entries []hostfs.Entry) (names []string) {
	for _, entry := range entries {
		if entry.Kind == unix.S_IFREG {
			names = append(names, entry.Name)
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
		for name, object := range tracked(&g.Host, *g.workTrees[top], names) {
			if text, whole := g.Host.Peek(top+"/"+name, hostfs.MaxWholeFile); whole && object.IsBlob([]byte(text)) {
				same[top+"/"+name] = true
			}
		}
	}
	return same
}

// workTreeOf returns the top of the working tree that a resolved path lies in,
// if the program gets both it and its repository.
func (g *treeGuard) workTreeOf(name string) string {
	gives := func(hostPath string) bool { return rootfs.Within(hostPath, g.top) || g.Gives(hostPath) }
	for top := path.Dir(name); top != "/" && gives(top); top = path.Dir(top) {
		found, cached := g.workTrees[top]
		if !cached {
			found = findRepository(&g.Host, top+"/.git")
			g.workTrees[top] = found
		}
		if found != nil && gives(found.own) && gives(found.common) && !g.hiddenByName(found.common+"/objects") {
			return top
		} else if found != nil {
			break
		}
	}
	return ""
}

// tracked returns the object names of those paths that a repository's index has.
func tracked(host *hostfs.Inspector, r repository, names []string) map[string]git.ID {
	var opened []io.Closer
	defer func() {
		for _, file := range opened {
			file.Close()
		}
	}()
	open := func(name string) io.Reader {
		// A symlink could lead to the index of a repository that the program does not get.
		name = path.Join(r.own, name)
		if host.KindOf(name) == unix.S_IFREG {
			if file := host.Open(name); file != nil {
				opened = append(opened, file)
				return file
			}
		}
		return nil
	}
	openShared := open
	if own, _ := host.List(r.own); !slices.ContainsFunc(own, func(entry hostfs.Entry) bool { return strings.HasPrefix(entry.Name, git.SharedPrefix) }) {
		openShared = nil
	}
	hash := git.SHA1
	if config := strings.Join(strings.Fields(host.ReadSmall(r.common+"/config")), ""); strings.Contains(strings.ToLower(config), "objectformat=sha256") {
		hash = git.SHA256
	}
	return git.Tracked(open("index"), hash, names, openShared)
}
