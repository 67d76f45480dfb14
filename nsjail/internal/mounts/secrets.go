package mounts

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/rootfs"
)

const (
	// maxSecrets bounds the names beneath a tree's top that are judged and hidden, each by a mount.
	maxSecrets = 2048
	// maxMasks bounds all that one run hides.
	maxMasks = 8192
	// socketsABI is the first Landlock that keeps a program from the host's named sockets.
	socketsABI = 9
)

// A treeGuard hides and protects what lies in one host folder that the program gets.
type treeGuard struct {
	*Editor
	survey
	top string
	// known is what earlier runs found, before a program could change the tree.
	known []treerecord.Fact
	// workTrees caches the repository, if any, whose working tree begins at a folder.
	workTrees map[string]*repository
}

// HideSecrets refuses the shares that hold too much, and hides or protects
// what the rest should not give away.
func (e *Editor) HideSecrets(logFiles []string) error {
	if len(e.shares)+len(e.Request.Inputs)+len(e.Request.Hide) == 0 {
		return nil
	}
	e.moveCoveredHomes()
	e.noteReachableSockets()
	e.pinNestedFiles()
	places := FindSensitive()
	if !e.Request.AllowSecrets {
		if err := e.refuseSensitive(places); err != nil {
			return err
		}
	}
	e.hideState(places, logFiles)
	if err := e.hideNamed(); err != nil {
		return err
	}
	e.hide(e.toolMasks...)

	trees := e.searchTrees()
	if !e.Request.AllowSecrets {
		for _, tree := range trees {
			tree.hideCredentials(places)
		}
	}
	for _, tree := range trees {
		tree.guardRepositories()
	}
	e.refuseLinksToSecrets()
	e.rememberTrees(trees)
	return e.Host.Err
}

// searchTrees searches each folder that the program gets, and the one for its outputs.
func (e *Editor) searchTrees() (trees []*treeGuard) {
	changeable := e.changeablePaths()
	for _, top := range slices.Compact(slices.Sorted(slices.Values(append(e.givenPaths(), changeable...)))) {
		if e.Request.AllowSecrets && !slices.Contains(changeable, top) || e.Host.KindOf(top) != unix.S_IFDIR {
			continue
		}
		tree := &treeGuard{Editor: e, top: top, workTrees: map[string]*repository{}}
		tree.search()
		// Project must be able to tell these from a repository that a program makes later.
		for _, name := range tree.repositories {
			if path.Base(name) == ".git" && e.Host.KindOf(name) == unix.S_IFDIR {
				tree.originals = append(tree.originals, name)
			}
		}
		// After the search, since a run that overlaps this one writes its record before its program starts.
		tree.known = e.recall(top)
		trees = append(trees, tree)
	}
	return trees
}

// A secret is a resolved host path to hide, unless git tracks its content.
type secret struct {
	path   string
	folder bool
	// known says that an earlier run hid it.
	known bool
	// via is the path with a credential's name, where that led here through a symlink.
	via string
}

// hideCredentials hides what earlier runs hid first, so that a program cannot expose
// a secret by planting enough names to use up maxSecrets.
func (g *treeGuard) hideCredentials(places *Sensitive) {
	secrets := g.knownSecrets()
	known, remaining := map[string]bool{}, maxSecrets-len(secrets)
	for _, secret := range secrets {
		known[secret.path] = true
	}
	inHome := slices.DeleteFunc(slices.Clone(places.credentials), func(name string) bool { return !rootfs.Within(name, g.top) })
	for i, name := range slices.Concat(inHome, g.credentials) {
		if known[name] || g.hiddenByName(name) {
			continue
		}
		remaining--
		if remaining < 0 && i >= len(inHome) && path.Dir(name) != g.top {
			g.Plan.Unconfine(fmt.Sprintf("%s has more than %d files with the names of secrets, so the budget ran out and %s and those after it are not hidden; leave their folder out with --hide",
				g.top, maxSecrets, name))
			break
		}
		secrets = append(secrets, g.secretsAt(name)...)
	}
	g.hideSecrets(secrets)
}

// knownSecrets lists what earlier runs hid, and is still there.
func (g *treeGuard) knownSecrets() (secrets []secret) {
	for _, fact := range g.known {
		name, via, folder := string(fact.Path), string(fact.Text), fact.Kind == treerecord.SecretFolder
		if fact.Kind != treerecord.SecretFile && !folder || !g.reaches(name) || g.hiddenByName(name) {
			continue
		}
		if source, found := g.Host.Resolve(name); found && source.Path == name && source.IsDir() == folder && !g.isPublic(name, name) {
			secrets = append(secrets, secret{name, folder, true, via})
		}
	}
	return secrets
}

// reaches reports whether this tree may hide a resolved host path: one beneath its top, or in another share.
func (g *treeGuard) reaches(name string) bool {
	return !rootfs.Within(g.top, name) && (rootfs.Within(name, g.top) || g.Gives(g.top) && g.Gives(name))
}

// secretsAt judges a path that has a credential's name. Where that is a symlink, the secret is what it leads to.
func (g *treeGuard) secretsAt(name string) []secret {
	source, found := g.followSymlinks(g.top, name)
	base := path.Base(name)
	switch {
	case !found, !g.reaches(source.Path):
		return nil
	case source.Path != name && isTemplate(path.Base(source.Path)) && g.PlantedLink(name) == "":
		return nil
	case !source.IsDir():
		if g.isPublic(name, source.Path) {
			return nil
		}
	case strings.HasPrefix(base, ".env"):
		if secrets, isVenv := g.secretsInVenv(source.Path); isVenv {
			return secrets
		}
	case source.Path != name && isCredentialFile(path.Dir(name), base):
		return nil // a file's name, on a link to a folder
	}
	if source.Path == name {
		return []secret{{path: name, folder: source.IsDir()}}
	}
	return []secret{{path: source.Path, folder: source.IsDir(), via: name}}
}

// isPublic reports whether a file that is known by a name holds only certificates and the like.
func (g *treeGuard) isPublic(name, file string) bool {
	extension := strings.ToLower(path.Ext(name))
	if extension != ".pem" && extension != ".key" || isCredentialName(path.Base(name)) {
		return false // no certificate or public key has such a name
	}
	text, whole := g.Host.Peek(file, hostfs.MaxSmallFile)
	return whole && isPublicPEM(text)
}

// secretsInVenv lists what a folder called .env holds besides the parts of a venv. A program
// could have planted the pyvenv.cfg to expose the folder, so those stay hidden.
func (g *treeGuard) secretsInVenv(dir string) (secrets []secret, isVenv bool) {
	var lenient hostfs.Inspector // after an error the whole folder is hidden
	names, whole := lenient.List(dir)
	for _, entry := range names {
		if !slices.Contains(venvNames, entry.Name) && entry.Kind != unix.S_IFLNK {
			secrets = append(secrets, secret{path: path.Join(dir, entry.Name), folder: entry.Kind == unix.S_IFDIR})
		}
	}
	return secrets, whole && lenient.Err == nil && slices.Contains(names, hostfs.Entry{Name: "pyvenv.cfg", Kind: unix.S_IFREG})
}

func (g *treeGuard) hideSecrets(secrets []secret) {
	for _, secret := range g.exceptTracked(secrets) {
		if len(g.secrets) >= maxMasks {
			g.Host.Refuse("%s has more than %d credential files to hide; move them into a folder and --hide that, or add --allow-secrets", g.top, maxMasks)
			return
		}
		kind := treerecord.SecretFile
		if secret.folder {
			kind = treerecord.SecretFolder
		}
		g.learn(g.top, kind, secret.path, secret.via)
		if secret.via != "" && !hasSecretName(secret.path) && hostfs.ResolveExisting(secret.via) != secret.path {
			g.Plan.Warn(secret.path + " stays hidden, since " + secret.via + " led to it in an earlier run; --plan names the record to remove if it is no secret")
		}
		g.secrets.Add(secret.path)
		g.pinAncestors(path.Dir(secret.path))
		g.leaveOut(secret.path)
		g.hide(g.shownWithin(secret.path)...)
	}
}

// hideState hides jail's own folders. Where the program could make one and fill it, jail makes it first.
func (e *Editor) hideState(places *Sensitive, logFiles []string) {
	e.state.Add(places.state...)
	if e.Request.AllowSecrets {
		return
	}
	for _, name := range slices.Concat(places.state, logFiles) {
		e.leaveOut(name)
	}
	for _, dir := range places.state {
		for _, place := range e.ShownAt(dir) {
			switch {
			case e.writesThrough(place):
				e.guard.stateDirs = append(e.guard.stateDirs, dir)
			case !e.Host.Exists(dir) && len(e.changeablePaths()) == 0: // with a changeable path, storing its record creates the folder
				continue
			}
			e.hide(place)
		}
	}
}

func (e *Editor) noteReachableSockets() {
	if !slices.ContainsFunc(e.shares, func(share rootfs.Entry) bool { return share.Dir && share.Source.Path != "" }) {
		return
	}
	if abi, _ := landlock.ABI(); abi < socketsABI || e.Plan.NoLandlock {
		e.Plan.Unconfine("host sockets in a share are reachable, even in a read-only one; Landlock ABI 9 closes them")
	}
}
