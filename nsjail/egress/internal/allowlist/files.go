package allowlist

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes = 64 << 20
	// maxFiles bounds what one requirements file includes, at any depth.
	maxFiles = 100
)

// ReadText reads a file as people save one: UTF-8 or UTF-16, with any line ending.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return "", err
	} else if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s is larger than the limit of %d MiB", path, maxFileBytes>>20)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data); err != nil || slices.Contains(data, 0) {
		return "", fmt.Errorf("%s is not text; save it as UTF-8, or as UTF-16 with a byte order mark", path)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), nil
}

// ReadFile lists the packages of a requirements.txt, package-lock.json or
// go.sum. It goes by the content, since such files have many names.
func ReadFile(path string) (packages []Package, err error) {
	for paths, i := []string{filepath.Clean(path)}, 0; i < len(paths); i++ {
		if i == maxFiles {
			return nil, fmt.Errorf("%s includes more than the limit of %d files", path, maxFiles)
		}
		text, err := ReadText(paths[i])
		if err != nil {
			return nil, err
		}
		found, includes, err := parseFile(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", paths[i], err)
		}
		packages = append(packages, found...)
		for _, include := range includes {
			if !filepath.IsAbs(include) {
				include = filepath.Join(filepath.Dir(paths[i]), include)
			}
			if !slices.Contains(paths, include) {
				paths = append(paths, include)
			}
		}
	}
	return packages, nil
}

func parseFile(text string) (packages []Package, includes []string, err error) {
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		packages, err = parsePackageLock(text)
	} else if slices.ContainsFunc(strings.Split(text, "\n"), isGoSumLine) {
		packages, err = parseGoSum(text)
	} else {
		return parseRequirements(text)
	}
	return packages, nil, err
}

func isGoSumLine(line string) bool {
	fields := strings.Fields(withoutComment(line))
	return len(fields) == 3 && strings.HasPrefix(fields[2], "h1:")
}

func parseGoSum(text string) (packages []Package, err error) {
	for i, line := range strings.Split(text, "\n") {
		fields := strings.Fields(withoutComment(line))
		if len(fields) == 0 {
			continue
		} else if len(fields) != 3 {
			return nil, fmt.Errorf("line %d: a line of go.sum is a module, a version and a hash", i+1)
		}
		p, err := New(Go, fields[0], fields[1])
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		packages = append(packages, p)
	}
	return packages, nil
}

// A lockEntry is a package in any version of package-lock.json.
type lockEntry struct {
	Name, Version           string
	Resolved                any // false in some old files
	Link, InBundle, Bundled bool
}

// An oldLockEntry is from version 1, where entries nest.
type oldLockEntry struct {
	lockEntry
	Dependencies map[string]oldLockEntry
}

func parsePackageLock(text string) (packages []Package, err error) {
	var lock struct {
		LockfileVersion int
		Packages        map[string]lockEntry
		Dependencies    json.RawMessage
	}
	if err := json.Unmarshal([]byte(text), &lock); err != nil {
		return nil, fmt.Errorf("not a package-lock.json: %w", err)
	} else if lock.LockfileVersion == 0 {
		return nil, errors.New("it has no lockfileVersion; give the package-lock.json that npm install writes")
	}
	add := func(name string, entry lockEntry) {
		if alias, ok := strings.CutPrefix(entry.Version, "npm:"); ok && strings.LastIndexByte(alias, '@') > 0 {
			at := strings.LastIndexByte(alias, '@')
			name, entry.Version = alias[:at], alias[at+1:]
		} else if entry.Name != "" {
			name = entry.Name
		}
		// What comes from git, a folder or another package must not allow its namesake in the registry.
		resolved, _ := entry.Resolved.(string)
		if entry.Link || entry.InBundle || entry.Bundled || entry.Version == "" || strings.Contains(entry.Version, ":") ||
			resolved != "" && !strings.HasPrefix(resolved, "http") {
			return
		}
		if p, failure := New(NPM, name, entry.Version); failure != nil {
			err = fmt.Errorf("%q: %w", name, failure)
		} else {
			packages = append(packages, p)
		}
	}
	const folder = "node_modules/"
	for _, path := range slices.Sorted(maps.Keys(lock.Packages)) {
		if i := strings.LastIndex(path, folder); i >= 0 {
			add(path[i+len(folder):], lock.Packages[path])
		}
	}
	if lock.Packages == nil && lock.Dependencies != nil {
		var top map[string]oldLockEntry
		if err := json.Unmarshal(lock.Dependencies, &top); err != nil {
			return nil, fmt.Errorf("not a package-lock.json: %w", err)
		}
		for levels := []map[string]oldLockEntry{top}; len(levels) > 0; levels = levels[1:] {
			for _, name := range slices.Sorted(maps.Keys(levels[0])) {
				add(name, levels[0][name].lockEntry)
				levels = append(levels, levels[0][name].Dependencies)
			}
		}
	}
	return packages, err
}
