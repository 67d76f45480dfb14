package allowlist

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// addNPM adds a package that a lock file has from a registry, at the URL tarball if it gives one.
func (s *Set) addNPM(name, version, tarball string) error {
	if tarball != "" {
		address, err := url.Parse(tarball)
		if err != nil || !isWebURL(tarball) {
			return nil
		} else if _, named := NPMTarball(address.Path); named == "" {
			return s.addNPMURL(tarball)
		}
		s.addFileOrigin(tarball)
	}
	p, err := New(NPM, name, version)
	if version == "" {
		err = cmp.Or(err, errors.New("it has no version; have its tool write the lock again"))
	}
	if err != nil {
		return fmt.Errorf("%.214q: %w", name, err)
	}
	return s.Add(Entry{Package: p})
}

// addNPMURL deals with a dependency on a URL. The name that it goes by is not
// the registry's, so it allows something only if the URL is the public registry's.
func (s *Set) addNPMURL(text string) error {
	address, err := url.Parse(text)
	if err != nil || !isWebURL(text) {
		return nil
	}
	if name, version := NPMTarball(address.Path); name != "" && slices.Contains([]string{NPMOrigin, YarnOrigin}, Origin(address)) {
		return s.addNPM(name, version, "")
	}
	s.HasTarballURLs = true
	return nil
}

// A lockEntry is a package in any version of package-lock.json.
type lockEntry struct {
	Name, Version           string
	Resolved                any // false in some old files
	Link, InBundle, Bundled bool
}

// A newLockEntry is from version 2 or 3.
type newLockEntry struct {
	lockEntry
	Dependencies, DevDependencies, OptionalDependencies, PeerDependencies any
}

// An oldLockEntry is from version 1, where entries nest.
type oldLockEntry struct {
	lockEntry
	Dependencies map[string]oldLockEntry
}

func (s *Set) addPackageLock(text string) error {
	var lock struct {
		LockfileVersion int
		Packages        map[string]newLockEntry
		Dependencies    json.RawMessage
	}
	if err := json.Unmarshal([]byte(text), &lock); err != nil {
		return fmt.Errorf("not a package-lock.json: %w", err)
	} else if lock.LockfileVersion == 0 {
		return errors.New("it has no lockfileVersion; give the package-lock.json that npm install writes")
	}
	askedByURL := map[string]bool{}
	for _, entry := range lock.Packages {
		for _, group := range []any{entry.Dependencies, entry.DevDependencies, entry.OptionalDependencies, entry.PeerDependencies} {
			specs, _ := group.(map[string]any)
			for _, spec := range specs {
				if spec, _ := spec.(string); isWebURL(spec) {
					askedByURL[spec] = true
				}
			}
		}
	}
	add := func(name string, entry lockEntry) error {
		if alias, ok := strings.CutPrefix(entry.Version, "npm:"); ok {
			name, entry.Version = cutNPMName(alias)
		} else if entry.Name != "" {
			name = entry.Name
		}
		// What comes from git, a folder or another package must not allow its namesake in the registry.
		switch resolved, _ := entry.Resolved.(string); {
		case entry.Link, entry.InBundle, entry.Bundled, entry.Version == "":
			return nil
		case strings.Contains(entry.Version, ":"):
			return s.addNPMURL(entry.Version)
		case askedByURL[resolved]:
			return s.addNPMURL(resolved)
		default:
			return s.addNPM(name, entry.Version, resolved)
		}
	}
	const folder = "node_modules/"
	for _, path := range slices.Sorted(maps.Keys(lock.Packages)) {
		if i := strings.LastIndex(path, folder); i >= 0 {
			if err := add(path[i+len(folder):], lock.Packages[path].lockEntry); err != nil {
				return err
			}
		}
	}
	if lock.Packages == nil && lock.Dependencies != nil {
		var top map[string]oldLockEntry
		if err := json.Unmarshal(lock.Dependencies, &top); err != nil {
			return fmt.Errorf("not a package-lock.json: %w", err)
		}
		for levels := []map[string]oldLockEntry{top}; len(levels) > 0; levels = levels[1:] {
			for _, name := range slices.Sorted(maps.Keys(levels[0])) {
				if err := add(name, levels[0][name].lockEntry); err != nil {
					return err
				}
				levels = append(levels, levels[0][name].Dependencies)
			}
		}
	}
	return nil
}
