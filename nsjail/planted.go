package nsjail

import (
	"fmt"
	"path"
	"slices"

	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/rootfs"
)

// writableSharesOf lists the sources of the --rw shares that hold a resolved host path.
func (s *spec) writableSharesOf(name string) (tops []string) {
	for _, share := range s.shares {
		if share.Kind == rootfs.Share && share.Writable && rootfs.Within(name, share.Source.Path) {
			tops = append(tops, share.Source.Path)
		}
	}
	return tops
}

// namedPaths lists the host paths that the caller named.
func (s *spec) namedPaths() []string {
	p := s.policy
	names := append(slices.Clone(p.PackageFiles), p.OutDir)
	for _, tool := range p.Tools {
		if dir, _ := path.Split(tool); dir != "" {
			names = append(names, path.Clean(dir)) // a venv's python is itself a link that leaves
		}
	}
	for _, share := range slices.Concat(p.ReadOnly, p.Writable, p.CopyOnWrite, p.Inputs) {
		names = append(names, share.Source)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// refusePlantedLinks refuses a host path that leaves a writable share through a
// symlink, or leaves a folder that an earlier run could change through one that is new.
func (s *spec) refusePlantedLinks() error {
	for _, name := range s.namedPaths() {
		absolute, _ := hostPath(name)
		for _, link := range rootfs.LinksTo(absolute) {
			target, tops := resolveLoosely(absolute), s.writableSharesOf(link.Path)
			written := s.writtenIn(link.Path, link.Text)
			if written != "" {
				tops = append(tops, written)
			}
			for _, top := range tops {
				if !rootfs.Within(target, top) {
					return fmt.Errorf("%s leaves the writable share %s by the link %s, which a program could have planted; if you mean %s, name that",
						name, top, link.Path, target)
				}
			}
			if written != "" || len(tops) > 0 && !hasSecretName(absolute) {
				s.guards.redirected = append(s.guards.redirected, absolute)
			}
		}
	}
	return s.guards.err
}

func hasSecretName(name string) bool {
	return isCredentialName(path.Base(name)) || isCredentialFile(path.Dir(name), path.Base(name))
}

// refuseLinksToSecrets keeps a planted symlink from making a harmless name ask for a hidden file.
func (s *spec) refuseLinksToSecrets() {
	if s.policy.AllowSecrets {
		return
	}
	for _, name := range s.guards.redirected {
		target := resolveLoosely(name)
		_, filtered := s.guards.filtered[target]
		known := slices.ContainsFunc(s.recall(target), func(fact treerecord.Fact) bool {
			kinds := []treerecord.Kind{treerecord.SecretFile, treerecord.SecretFolder, treerecord.GitConfig, treerecord.GitText}
			return slices.Contains(kinds, fact.Kind) && rootfs.Within(target, string(fact.Path))
		})
		if filtered || known || hasAbove(s.guards.secrets, target) || hasSecretName(target) && !hasSecretName(name) {
			s.guards.refuse("%s leads to the secret %s by a link, which a program could have planted; if you mean that file, name it", name, target)
		}
	}
}

// plantedLink returns the first symlink on the way to an absolute path that an earlier run's program could have made.
func (s *spec) plantedLink(name string) string {
	for _, link := range rootfs.LinksTo(name) {
		if s.writtenIn(link.Path, link.Text) != "" {
			return link.Path
		}
	}
	return ""
}

// followLinks resolves a path in top that is to be hidden or protected, and
// holds the symlinks on the way in place. It finds nothing where they lead to a
// folder above themselves, or to what the program does not get.
//
// By planting a link into another share, a program could blank a file there,
// such as the test that judges its work. That refuses the run.
func (s *spec) followLinks(top, name string) (rootfs.Source, bool) {
	source, found := s.guards.resolve(name)
	target := source.Path
	switch {
	case !found, target == name:
		return source, found
	case rootfs.Within(name, target):
		return source, false
	case rootfs.Within(target, top):
	case !s.gives(target) || !s.gives(top):
		return source, false
	case s.guards.isCovered(target), slices.Contains(s.givenPaths(), target), hasSecretName(target):
	default:
		if link := s.plantedLink(name); link != "" {
			s.guards.refuse("the link %s, which a program could have planted, leads to %s in another share; remove the link, or name that path in --hide or --ro", link, target)
			return source, false
		}
	}
	s.holdLinks(top, name)
	return source, true
}
