package mounts

import (
	"fmt"
	"path"
	"slices"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/rootfs"
)

// RefusePlantedLinks refuses a host path that leaves a writable share through a
// symlink, or leaves a folder that an earlier run could change through one that is new.
func (e *Editor) RefusePlantedLinks(names []string) error {
	for _, name := range names {
		absolute, _ := hostfs.Abs(name)
		for _, link := range rootfs.LinksTo(absolute) {
			target, tops := hostfs.ResolveExisting(absolute), e.WritableSharesOf(link.Path)
			written := e.WrittenIn(link.Path, link.Text)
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
				e.redirected = append(e.redirected, absolute)
			}
		}
	}
	return e.Host.Err
}

func hasSecretName(name string) bool {
	return isCredentialName(path.Base(name)) || isCredentialFile(path.Dir(name), path.Base(name))
}

// refuseLinksToSecrets refuses a harmless name that a planted symlink leads to a secret,
// since a secret that is shared by name is not hidden.
func (e *Editor) refuseLinksToSecrets() {
	if e.Request.AllowSecrets {
		return
	}
	for _, name := range e.redirected {
		target := hostfs.ResolveExisting(name)
		_, filtered := e.filtered[target]
		known := slices.ContainsFunc(e.recall(target), func(fact treerecord.Fact) bool {
			kinds := []treerecord.Kind{treerecord.SecretFile, treerecord.SecretFolder, treerecord.GitConfig, treerecord.GitText}
			return slices.Contains(kinds, fact.Kind) && rootfs.Within(target, string(fact.Path))
		})
		if filtered || known || e.secrets.Covers(target) || hasSecretName(target) && !hasSecretName(name) {
			e.Host.Refuse("%s leads to the secret %s by a link, which a program could have planted; if you mean that file, name it", name, target)
		}
	}
}

// PlantedLink returns the first symlink on the way to an absolute path that an earlier run's program could have made.
func (e *Editor) PlantedLink(name string) string {
	return rootfs.PlantedLink(name, func(link rootfs.Entry) bool { return e.WrittenIn(link.Path, link.Text) != "" })
}

// followSymlinks resolves a path in top that is to be hidden or protected, and
// pins the symlinks on the way. It finds nothing where they lead to a
// folder above themselves, or to what the program does not get.
//
// By planting a link into another share, a program could blank a file there,
// such as the test that judges its work. That refuses the run.
func (e *Editor) followSymlinks(top, name string) (rootfs.Source, bool) {
	source, found := e.Host.Resolve(name)
	target := source.Path
	switch {
	case !found, target == name:
		return source, found
	case rootfs.Within(name, target):
		return source, false
	case rootfs.Within(target, top):
	case !e.Gives(target) || !e.Gives(top):
		return source, false
	case e.hiddenByName(target), slices.Contains(e.givenPaths(), target), hasSecretName(target):
	default:
		if link := e.PlantedLink(name); link != "" {
			e.Host.Refuse("the link %s, which a program could have planted, leads to %s in another share; remove the link, or name that path in --hide or --ro", link, target)
			return source, false
		}
	}
	e.pinSymlinks(top, name)
	return source, true
}
