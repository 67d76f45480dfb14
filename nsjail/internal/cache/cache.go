// Package cache gives a sandbox the folders of --cache, and stores what it wrote to them.
package cache

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/caches"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/rootfs"
)

const (
	// maxCaches keeps the layers' descriptors within one message.
	maxCaches = 16
	maxName   = 64
	// toolsDir holds the tools' caches that are not at the path of the caller's own.
	toolsDir = "/.cache"
)

// A Set is the caches of one sandbox.
type Set struct {
	project string
	caches  []planned
}

type planned struct {
	name  string
	parts []part
}

// A part is one folder of a cache, and one overlay.
type part struct {
	name, place string
	// base is the caller's own cache, or empty. leftOut are the paths in it that the sandbox does not get.
	base    string
	leftOut []string
}

// Plan mounts the caches, each NAME[:DST], and points the tools at theirs. It changes nothing on the host.
func Plan(e *mounts.Editor, specs []string) (s *Set, err error) {
	if specs = slices.Compact(slices.Sorted(slices.Values(specs))); len(specs) > maxCaches {
		return nil, fmt.Errorf("--cache is given %d times, and the limit is %d; keep several things in one cache", len(specs), maxCaches)
	}
	s = new(Set)
	if err = e.PrepareCaches(); err == nil {
		s.project, err = e.Project(caches.HasProject)
	}
	if err != nil {
		return nil, fmt.Errorf("--cache: %w", err)
	}
	for _, spec := range specs {
		if err := s.add(e, spec); err != nil {
			return nil, fmt.Errorf("--cache %.200s: %w", hostfs.Quote(spec), err)
		}
	}
	e.Plan.Note("the caches are those of the project " + s.project)
	return s, nil
}

func (s *Set) add(e *mounts.Editor, spec string) (err error) {
	name, target, hasTarget := strings.Cut(spec, ":")
	c := planned{name: name}
	switch {
	case !isName(name):
		return fmt.Errorf("a name has up to %d letters, digits, dots, dashes and underscores, and begins with a letter or digit; write NAME or NAME:DST", maxName)
	case slices.ContainsFunc(s.caches, func(other planned) bool { return other.name == name }):
		return errors.New("that name is given twice; give each folder a name of its own")
	case hasTarget && (target == "" || strings.Contains(target, "\x00")):
		return errors.New("that is no folder; write one after the colon, as in " + name + ":/cache")
	case hasTarget:
		c.parts, err = addFolder(e, name, target)
	case tools[name] == nil:
		return fmt.Errorf("jail knows the caches of %s; for any other, say where it goes, as in %s:/cache", strings.Join(slices.Sorted(maps.Keys(tools)), ", "), name)
	default:
		c.parts, err = addTool(e, name)
	}
	s.caches = append(s.caches, c)
	return err
}

func isName(name string) bool {
	const alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return name != "" && len(name) <= maxName && strings.Contains(alphanumerics, name[:1]) && strings.Trim(name, alphanumerics+"._-") == ""
}

func addFolder(e *mounts.Editor, name, target string) ([]part, error) {
	if rest, inHome := strings.CutPrefix(target, "~/"); inHome {
		target = path.Join(plan.HomeDir, rest)
	}
	place, err := e.AddCache(name, hostfs.From(e.Plan.Spawn.Dir, target), rootfs.Source{})
	return []part{{name: "files", place: place}}, err
}

func addTool(e *mounts.Editor, name string) (parts []part, err error) {
	for _, folder := range tools[name] {
		own, top := folder.find(), path.Join(toolsDir, folder.name)
		if !path.IsAbs(own) {
			own = ""
		} else if own = path.Clean(own); folder.samePath && e.IsVacant(own) && !e.HasOwn(path.Join(own, folder.shared)) {
			top = own
		}
		p := part{name: folder.name, leftOut: folder.leftOut}
		var base rootfs.Source
		if own != "" {
			if base, err = e.CacheBase(path.Join(own, folder.shared)); err != nil {
				return nil, err
			}
		}
		if folder.shared != "" {
			e.MakeWritable(top)
		}
		if p.place, err = e.AddCache(name, path.Join(top, folder.shared), base); err != nil {
			return nil, err
		}
		p.base = base.Path
		parts = append(parts, p)
		if folder.private != "" {
			place, err := e.AddCache(name, path.Join(top, folder.private), rootfs.Source{})
			if err != nil {
				return nil, err
			}
			parts = append(parts, part{name: folder.private, place: place})
		}
		for _, variable := range folder.env {
			name, value, _ := strings.Cut(variable, "=")
			e.Plan.SuggestEnv(name, strings.ReplaceAll(value, "{}", top))
		}
	}
	return parts, nil
}
