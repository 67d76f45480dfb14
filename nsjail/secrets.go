package nsjail

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/rootfs"
)

const (
	// maxListedBytes is the size of the largest folder that start-up lists: some 8,000 names.
	maxListedBytes = 256 << 10
	// maxHidden bounds the mounts that one share's credentials can cause.
	maxHidden = 256
	// socketsABI is the first Landlock that keeps a program from the host's named sockets.
	socketsABI = 9
)

// resolveSecrets refuses the shares that hold too much, and hides or protects
// what the rest should not give away.
func (s *spec) resolveSecrets() error {
	if len(s.shares)+len(s.policy.Inputs)+len(s.policy.Hide) == 0 {
		return nil
	}
	s.moveCoveredHomes()
	s.noteSockets()
	s.holdNestedFiles()
	s.protectRepositories()
	if err := s.hideNamed(); err != nil || s.policy.AllowSecrets {
		return err
	}
	places := findSensitivePlaces()
	if err := s.refuseSensitive(places); err != nil {
		return err
	}
	for _, dir := range places.state {
		s.hideState(dir)
	}
	for _, share := range s.shares {
		if share.Source.Path == "" || !share.Source.IsDir() {
			continue
		}
		secrets := s.secretsUnder(share.Source.Path, places)
		if len(secrets) > maxHidden {
			return fmt.Errorf("share %s: it has more than %d credential files to hide; move them into a folder and --hide that, or add --allow-secrets",
				share.Source.Path, maxHidden)
		}
		for _, secret := range secrets {
			for _, place := range s.shownAt(secret) {
				if rootfs.Holder(s.shares, place).Path != place { // else it was asked for by name
					s.hide(place)
				}
			}
		}
	}
	return nil
}

// hiddenUnder lists the resolved host paths that a copy of a folder leaves out by default.
func (s *spec) hiddenUnder(folder string) []string {
	if s.policy.AllowSecrets {
		return nil
	}
	places := findSensitivePlaces()
	hidden := slices.Concat(places.state, s.secretsUnder(folder, places), s.logFiles())
	return slices.DeleteFunc(hidden, func(name string) bool { return name == folder || !rootfs.Within(name, folder) })
}

// secretsUnder lists the resolved paths of a folder's well-known credentials.
// Where one is a link, that is what it leads to.
func (s *spec) secretsUnder(folder string, places *sensitivePlaces) (secrets []string) {
	var names []string
	top := s.topNames(folder)
	for _, name := range top {
		if s.hiddenName(name) {
			names = append(names, path.Join(folder, name))
		}
	}
	for _, name := range credentialPaths {
		if first, _, _ := strings.Cut(name, "/"); slices.Contains(top, first) {
			names = append(names, path.Join(folder, name))
		}
	}
	for _, name := range places.credentials {
		if rootfs.Within(name, folder) {
			names = append(names, name)
		}
	}
	for _, name := range names {
		source, err := rootfs.Resolve(name)
		switch {
		case err != nil, rootfs.Within(folder, source.Path):
		case source.Path != name && isEnvTemplate(path.Base(source.Path)):
		case source.IsDir() && exists(source.Path+"/pyvenv.cfg"): // .env is also a name for a venv
		default:
			secrets = append(secrets, s.untracked(source.Path, folder)...)
		}
		if len(secrets) > maxHidden {
			break
		}
	}
	return secrets
}

// topNames lists a folder or, where that is slow or forbidden, the names worth trying in it.
func (s *spec) topNames(folder string) (names []string) {
	if dir, err := os.Open(folder); err == nil {
		defer dir.Close()
		if info, err := dir.Stat(); err == nil && info.Size() <= maxListedBytes {
			if names, err = dir.Readdirnames(-1); err == nil {
				slices.Sort(names)
				return names
			}
		}
	}
	s.unconfine(folder + " is too large or too private to list, so of its .env* files only those with the usual names are hidden")
	for _, name := range credentialPaths {
		first, _, _ := strings.Cut(name, "/")
		names = append(names, first)
	}
	return slices.Concat(names, usualEnvFiles, credentialFiles, credentialFolders)
}

// hideNamed hides what --hide names. A name that matches nothing is likely a
// slip that leaves the real one showing.
func (s *spec) hideNamed() error {
	for _, name := range s.policy.Hide {
		hostPaths := s.hostPathsOf(name)
		if len(hostPaths) == 0 {
			return fmt.Errorf("--hide %s: there is no such file on the host or in a share; name one that exists", name)
		}
		for _, hostPath := range hostPaths {
			for _, in := range s.files.inputs {
				if rootfs.Within(in.source.Path, hostPath) {
					return fmt.Errorf("--hide %s contradicts an --in that names it, or a part of it; drop one", name)
				} else if rootfs.Within(hostPath, in.source.Path) && !slices.Contains(in.hidden, hostPath) {
					in.hidden = append(in.hidden, hostPath)
					s.notes = append(s.notes, hostPath+" is hidden: the copy leaves it out")
				}
			}
			for _, place := range s.shownAt(hostPath) {
				s.hide(place)
			}
			if holder := rootfs.Holder(s.setup.Root.Entries, hostPath); holder != nil && holder.Kind == rootfs.System {
				s.hide(hostPath)
			}
			for _, share := range s.shares {
				if share.Source.Path != "" && rootfs.Within(share.Source.Path, hostPath) {
					s.hide(share.Path)
				}
			}
		}
	}
	return nil
}

// hostPathsOf resolves a name as a host path, as a path inside, and as one from
// the top of each share. Whichever the caller meant is among them.
func (s *spec) hostPathsOf(name string) (hostPaths []string) {
	candidates := []string{name}
	for _, share := range slices.Concat(s.shares, s.inputPlaces()) {
		if share.Source.Path == "" {
			continue
		}
		inside := path.Clean(name)
		if !path.IsAbs(name) {
			inside = path.Join(share.Path, name)
		}
		if rootfs.Within(inside, share.Path) && (path.IsAbs(name) || inside != share.Path) {
			candidates = append(candidates, path.Join(share.Source.Path, strings.TrimPrefix(inside, share.Path)))
		}
	}
	for _, candidate := range candidates {
		if source, err := rootfs.Resolve(candidate); err == nil && !slices.Contains(hostPaths, source.Path) {
			hostPaths = append(hostPaths, source.Path)
		}
	}
	return hostPaths
}

// inputPlaces describes the inputs as if they were shares.
func (s *spec) inputPlaces() (entries []rootfs.Entry) {
	for _, input := range s.files.inputs {
		entries = append(entries, rootfs.Entry{Path: input.place, Source: input.source})
	}
	return entries
}

// hideState hides one of jail's own folders. Where the program could make it
// and fill it, jail makes it first.
func (s *spec) hideState(dir string) {
	for _, place := range s.shownAt(dir) {
		if s.writesThrough(place) {
			s.onPrepare = append(s.onPrepare, func(*run) error { return os.MkdirAll(dir, 0o700) })
		} else if !exists(dir) {
			continue
		}
		s.hide(place)
	}
}

// hide covers a path inside with something empty.
func (s *spec) hide(place string) {
	if holder := rootfs.Holder(s.setup.Root.Entries, place); holder == nil || holder.Kind != rootfs.Mask {
		s.hold(path.Dir(place)) // or it could be moved to where the next run does not look
		s.setup.Root.Entries = append(s.setup.Root.Entries, rootfs.Entry{Kind: rootfs.Mask, Path: place})
	}
}

// hold keeps a folder in a writable share, and those above it, from being moved.
func (s *spec) hold(dir string) {
	if !s.writesThrough(dir) || rootfs.Holder(s.shares, dir).Path == dir {
		return
	}
	s.hold(path.Dir(dir))
	if pin := (rootfs.Entry{Kind: rootfs.Pin, Path: dir, Writable: true}); !slices.Contains(s.setup.Root.Entries, pin) {
		s.setup.Root.Entries = append(s.setup.Root.Entries, pin)
	}
}

// writesThrough reports whether a path inside lies in a share whose changes reach the host.
func (s *spec) writesThrough(place string) bool {
	share := rootfs.Holder(s.shares, place)
	return share != nil && share.Kind == rootfs.Share && share.Writable
}

// holdNestedFiles keeps a read-only file in a writable share, such as a policy
// file, from being replaced along with its folder.
func (s *spec) holdNestedFiles() {
	for _, share := range s.shares {
		if share.Kind == rootfs.Share && !share.Dir && !share.Writable {
			s.hold(path.Dir(share.Path))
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

// guards is what resolve has learned about the host's files.
type guards struct{}
