package nsjail

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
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

// guards is what resolve has learned about the host's files. All paths are resolved.
type guards struct {
	inspector
	// named is what --hide covers, state is jail's own, and secrets are the hidden credentials.
	named, state, secrets map[string]bool
	// filtered holds the text of the files that are shown without their logins.
	filtered map[string]string
	// gitControls are the hooks and configuration of the repositories that were found.
	gitControls map[string]bool
	// held cannot be moved or removed.
	held map[string]bool
	// toolchains are shared for --tool, less the parts in toolMasks.
	toolchains, toolMasks []string
	// outDir is where outputs go.
	outDir string
	history
}

// isCovered reports whether --hide covers a host path.
func (g *guards) isCovered(name string) bool { return hasAbove(g.named, name) }

// A treeGuard hides and protects what lies in one host folder that the program gets.
type treeGuard struct {
	*spec
	survey
	top string
	// known is what earlier runs found, before a program could change the tree.
	known []treerecord.Fact
	// workTrees caches the repository, if any, whose working tree begins at a folder.
	workTrees map[string]*repository
}

// resolveSecrets refuses the shares that hold too much, and hides or protects
// what the rest should not give away.
func (s *spec) resolveSecrets() error {
	if len(s.shares)+len(s.policy.Inputs)+len(s.policy.Hide) == 0 {
		return nil
	}
	s.setup.Root.VisiblePins = s.policy.Isolation == levelGVisor
	s.moveCoveredHomes()
	s.noteSockets()
	s.holdNestedFiles()
	places := findSensitivePlaces()
	if !s.policy.AllowSecrets {
		if err := s.refuseSensitive(places); err != nil {
			return err
		}
	}
	s.hideState(places)
	if err := s.hideNamed(); err != nil {
		return err
	}
	for _, hostPath := range s.guards.toolMasks {
		s.hide(hostPath)
	}

	trees := s.searchTrees()
	if !s.policy.AllowSecrets {
		for _, tree := range trees {
			tree.hideCredentials(places)
		}
	}
	for _, tree := range trees {
		tree.guardRepositories()
	}
	s.refuseLinksToSecrets()
	s.rememberTrees(trees)
	return s.guards.err
}

// givenPaths lists the resolved host paths that the program gets, shared or copied.
func (s *spec) givenPaths() (paths []string) {
	for _, share := range s.shares {
		if share.Source.Path != "" {
			paths = append(paths, share.Source.Path)
		}
	}
	for _, in := range s.files.inputs {
		paths = append(paths, in.source.Path)
	}
	return paths
}

// gives reports whether the program gets a resolved host path.
func (s *spec) gives(hostPath string) bool {
	return slices.ContainsFunc(s.givenPaths(), func(top string) bool { return rootfs.Within(hostPath, top) })
}

// searchTrees searches each folder that the program gets, and the one for its outputs.
func (s *spec) searchTrees() (trees []*treeGuard) {
	changeable := s.changeablePaths()
	for _, top := range slices.Compact(slices.Sorted(slices.Values(append(s.givenPaths(), changeable...)))) {
		if s.policy.AllowSecrets && !slices.Contains(changeable, top) || s.guards.kindOf(top) != unix.S_IFDIR {
			continue
		}
		tree := &treeGuard{spec: s, survey: s.search(top), top: top, workTrees: map[string]*repository{}}
		// After the search, since a run that overlaps this one writes its record before its program starts.
		tree.known = s.recall(top)
		trees = append(trees, tree)
	}
	return trees
}

// A secret is a resolved host path to hide, unless git has it.
type secret struct {
	path   string
	folder bool
	// known says that an earlier run hid it.
	known bool
	// via is the path with a credential's name, where that led here through a symlink.
	via string
}

// hideCredentials takes what earlier runs hid first, so that no number of planted names can crowd it out.
func (g *treeGuard) hideCredentials(places *sensitivePlaces) {
	secrets := g.knownSecrets()
	known, room := map[string]bool{}, maxSecrets-len(secrets)
	for _, secret := range secrets {
		known[secret.path] = true
	}
	inHome := slices.DeleteFunc(slices.Clone(places.credentials), func(name string) bool { return !rootfs.Within(name, g.top) })
	for i, name := range slices.Concat(inHome, g.credentials) {
		if known[name] || g.guards.isCovered(name) {
			continue
		}
		if room--; room < 0 && i >= len(inHome) && path.Dir(name) != g.top {
			g.unconfine(fmt.Sprintf("%s has more than %d files with the names of secrets, so the budget ran out and %s and those after it are not hidden; leave their folder out with --hide",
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
		if fact.Kind != treerecord.SecretFile && !folder || !g.reaches(name) || g.guards.isCovered(name) {
			continue
		}
		if source, found := g.guards.resolve(name); found && source.Path == name && source.IsDir() == folder && !g.isPublic(name, name) {
			secrets = append(secrets, secret{name, folder, true, via})
		}
	}
	return secrets
}

// reaches reports whether a resolved host path is this tree's to hide.
func (g *treeGuard) reaches(name string) bool {
	return !rootfs.Within(g.top, name) && (rootfs.Within(name, g.top) || g.gives(g.top) && g.gives(name))
}

// secretsAt judges a path that has a credential's name. Where that is a symlink, the secret is what it leads to.
func (g *treeGuard) secretsAt(name string) []secret {
	source, found := g.followLinks(g.top, name)
	base := path.Base(name)
	switch {
	case !found, !g.reaches(source.Path):
		return nil
	case source.Path != name && isTemplate(path.Base(source.Path)) && g.plantedLink(name) == "":
		return nil
	case !source.IsDir():
		if g.isPublic(name, source.Path) {
			return nil
		}
	case strings.HasPrefix(base, ".env"):
		if secrets, isVenv := g.besideVenv(source.Path); isVenv {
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
	if !mayBePublic(name) {
		return false
	}
	text, whole := g.guards.peek(file, maxSmallFile)
	return whole && isPublicPEM(text)
}

// besideVenv serves a venv called .env. Since a program could have planted the
// pyvenv.cfg, whatever else the folder holds is still a secret.
func (g *treeGuard) besideVenv(dir string) (secrets []secret, isVenv bool) {
	var lenient inspector // after an error the whole folder is hidden
	names, whole := lenient.list(dir)
	for _, entry := range names {
		if !slices.Contains(venvNames, entry.name) && entry.kind != unix.S_IFLNK {
			secrets = append(secrets, secret{path: path.Join(dir, entry.name), folder: entry.kind == unix.S_IFDIR})
		}
	}
	return secrets, whole && lenient.err == nil && slices.Contains(names, listed{"pyvenv.cfg", unix.S_IFREG})
}

func (g *treeGuard) hideSecrets(secrets []secret) {
	for _, secret := range g.lessWhatGitHas(secrets) {
		if len(g.guards.secrets) >= maxMasks {
			g.guards.refuse("%s has more than %d credential files to hide; move them into a folder and --hide that, or add --allow-secrets", g.top, maxMasks)
			return
		}
		kind := treerecord.SecretFile
		if secret.folder {
			kind = treerecord.SecretFolder
		}
		g.learn(g.top, treerecord.NewFact(kind, secret.path, secret.via))
		if secret.via != "" && !hasSecretName(secret.path) && resolveLoosely(secret.via) != secret.path {
			g.warn(secret.path + " stays hidden, since " + secret.via + " led to it in an earlier run; --plan names the record to remove if it is no secret")
		}
		addTo(&g.guards.secrets, secret.path)
		g.holdInPlace(path.Dir(secret.path))
		g.leaveOut(secret.path)
		for _, place := range g.shownWithin(secret.path) {
			g.hide(place)
		}
	}
}

// hideState hides jail's own folders. Where the program could make one and fill it, jail makes it first.
func (s *spec) hideState(places *sensitivePlaces) {
	for _, dir := range places.state {
		addTo(&s.guards.state, dir)
	}
	if s.policy.AllowSecrets {
		return
	}
	for _, name := range slices.Concat(places.state, s.logFiles()) {
		s.leaveOut(name)
	}
	for _, dir := range places.state {
		for _, place := range s.shownAt(dir) {
			switch {
			case s.writesThrough(place):
				s.onPrepare = append(s.onPrepare, func(*run) error { return os.MkdirAll(dir, 0o700) })
			case !s.guards.exists(dir) && len(s.changeablePaths()) == 0: // else this run's record may yet make it
				continue
			}
			s.hide(place)
		}
	}
}

func (s *spec) noteSockets() {
	if !slices.ContainsFunc(s.shares, func(share rootfs.Entry) bool { return share.Dir && share.Source.Path != "" }) {
		return
	}
	if abi, _ := landlock.ABI(); abi < socketsABI || s.waives(Landlock) {
		s.unconfine("host sockets in a share are reachable, even in a read-only one; Landlock ABI 9 closes them")
	}
}
