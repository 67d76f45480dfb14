package allowlist

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"
)

// A lockedProject is a package in uv.lock, pylock.toml or poetry.lock.
type lockedProject struct {
	name, version string
	// registry is uv's source, and sourceType is Poetry's.
	registry, sourceType string
	urls                 []string
}

func (p *lockedProject) set(key, value string) {
	switch key {
	case "name":
		p.name = value
	case "version":
		p.version = value
	case "source.registry":
		p.registry = value
	case "source.type":
		p.sourceType = value
	case "sdist.url", "wheels.url":
		if isWebURL(value) {
			p.urls = append(p.urls, value)
		}
	}
}

func isWebURL(text string) bool {
	return strings.HasPrefix(text, "https://") || strings.HasPrefix(text, "http://")
}

// addPythonLock adds what comes from an index. Git, a folder or a URL must not allow its namesake there.
func (s *Set) addPythonLock(text string) error {
	var isUV, isStandard, isPoetry bool
	var projects []lockedProject
	err := walkTOML(text, func(key, value string) {
		switch key {
		case ".version":
			isUV = value == "1"
		case ".lock-version":
			isStandard = strings.HasPrefix(value, "1.")
		case ".metadata.lock-version":
			isPoetry = true
		case ".package", ".packages":
			projects = append(projects, lockedProject{})
		}
		if table, field, _ := strings.Cut(strings.TrimPrefix(key, "."), "."); (table == "package" || table == "packages") && projects != nil {
			projects[len(projects)-1].set(field, value)
		}
	})
	if err != nil {
		return fmt.Errorf("not a uv.lock, pylock.toml or poetry.lock: %w; have its tool write it again", err)
	} else if !isUV && !isStandard && !isPoetry {
		return errors.New("it is not version 1 of uv.lock or pylock.toml, nor a poetry.lock; export the lock as a requirements.txt")
	}
	for _, project := range projects {
		if isUV && !isWebURL(project.registry) || isStandard && project.urls == nil || project.sourceType != "" && project.sourceType != "legacy" {
			continue
		}
		s.UsesPublicPyPI = s.UsesPublicPyPI || strings.TrimRight(project.registry, "/") == "https://pypi.org/simple"
		for _, text := range project.urls {
			s.addFileOrigin(text)
			if address, err := url.Parse(text); err == nil && project.version == "" {
				project.version = PythonFileVersion(pythonName(project.name), path.Base(address.Path))
			}
		}
		p, err := New(PyPI, project.name, project.version)
		if _, exact := parsePythonVersion(project.version); !exact {
			err = cmp.Or(err, errors.New("it has no exact version; have its tool write the lock again"))
		}
		if err != nil {
			return fmt.Errorf("%.214q: %w", project.name, err)
		} else if err := s.Add(Entry{Package: p}); err != nil {
			return err
		}
	}
	return nil
}
