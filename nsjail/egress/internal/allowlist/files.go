package allowlist

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/jail/jail/seccomp/textfile"
)

const (
	maxPackages = 100_000
	// maxFiles bounds what one requirements file includes, at any depth.
	maxFiles     = 100
	maxLineBytes = 1 << 20
	// These two hold for all of a run's files together.
	maxFileBytes = 64 << 20
	maxItems     = 1_000_000
)

// A Set gathers the packages of one run. It refuses as soon as a limit is passed.
type Set struct {
	packages     map[Package]bool
	bytes, items int
}

func (s *Set) Add(p Package) error {
	if s.packages == nil {
		s.packages = map[Package]bool{}
	}
	s.packages[p] = true
	if len(s.packages) > maxPackages {
		return fmt.Errorf("the packages are more than the limit of %d; list only those that the run installs", maxPackages)
	}
	return nil
}

// Lines returns what [ParseList] reads, sorted.
func (s *Set) Lines() (lines []string) {
	for p := range s.packages {
		lines = append(lines, p.String())
	}
	slices.Sort(lines)
	return lines
}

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
	data, err = io.ReadAll(textfile.NewReader(bytes.NewReader(data)))
	if err != nil || slices.Contains(data, 0) {
		return "", fmt.Errorf("%s is not text; save it as UTF-8, or as UTF-16 with a byte order mark", path)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), nil
}

// AddFile allows the packages of a requirements.txt, package-lock.json or
// go.sum. It goes by the content, since such files have many names.
func (s *Set) AddFile(path string) error {
	for paths, i := []string{filepath.Clean(path)}, 0; i < len(paths); i++ {
		text, err := ReadText(paths[i])
		if err != nil {
			return err
		}
		includes, err := s.addText(text)
		if err != nil {
			return fmt.Errorf("%s: %w", paths[i], err)
		}
		for _, include := range includes {
			if !filepath.IsAbs(include) {
				include = filepath.Join(filepath.Dir(paths[i]), include)
			}
			if !slices.Contains(paths, include) {
				paths = append(paths, include)
			}
			if len(paths) > maxFiles {
				return fmt.Errorf("%s includes more than the limit of %d files", path, maxFiles)
			}
		}
	}
	return nil
}

// addText adds one file, and returns the files that it includes.
func (s *Set) addText(text string) (includes []string, err error) {
	// Parsing costs by the item, repeats included, and counting them first costs next to nothing.
	isLock := strings.HasPrefix(strings.TrimSpace(text), "{")
	s.bytes += len(text)
	if isLock {
		s.items += strings.Count(text, "{")
	} else {
		s.items += strings.Count(text, "\n") + strings.Count(text, ",")
	}
	switch {
	case s.bytes > maxFileBytes:
		return nil, fmt.Errorf("the lists together are larger than the limit of %d MiB; list only the packages that the run installs", maxFileBytes>>20)
	case s.items > maxItems:
		return nil, fmt.Errorf("the lists have more than the limit of %d lines, version clauses and JSON objects; list only the packages that the run installs", maxItems)
	case isLock:
		return nil, s.addPackageLock(text)
	}
	lines := strings.Split(text, "\n")
	if i := slices.IndexFunc(lines, func(line string) bool { return len(line) > maxLineBytes }); i >= 0 {
		return nil, lineTooLong(i + 1)
	} else if slices.ContainsFunc(lines, isGoSumLine) {
		return nil, s.addGoSum(lines)
	}
	return s.addRequirements(lines)
}

func lineTooLong(number int) error {
	return fmt.Errorf("line %d is longer than the limit of %d MiB; write one package a line", number, maxLineBytes>>20)
}

func isGoSumLine(line string) bool {
	if !strings.Contains(line, "h1:") {
		return false
	}
	fields := strings.Fields(withoutComment(line))
	return len(fields) == 3 && strings.HasPrefix(fields[2], "h1:")
}

func (s *Set) addGoSum(lines []string) error {
	for i, line := range lines {
		fields := strings.Fields(withoutComment(line))
		if len(fields) == 0 {
			continue
		} else if len(fields) != 3 {
			return fmt.Errorf("line %d: a line of go.sum is a module, a version and a hash", i+1)
		}
		p, err := New(Go, fields[0], fields[1])
		if err == nil {
			err = s.Add(p)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	return nil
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

func (s *Set) addPackageLock(text string) error {
	var lock struct {
		LockfileVersion int
		Packages        map[string]lockEntry
		Dependencies    json.RawMessage
	}
	if err := json.Unmarshal([]byte(text), &lock); err != nil {
		return fmt.Errorf("not a package-lock.json: %w", err)
	} else if lock.LockfileVersion == 0 {
		return errors.New("it has no lockfileVersion; give the package-lock.json that npm install writes")
	}
	add := func(name string, entry lockEntry) error {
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
			return nil
		}
		p, err := New(NPM, name, entry.Version)
		if err != nil {
			return fmt.Errorf("%.214q: %w", name, err)
		}
		return s.Add(p)
	}
	const folder = "node_modules/"
	for _, path := range slices.Sorted(maps.Keys(lock.Packages)) {
		if i := strings.LastIndex(path, folder); i >= 0 {
			if err := add(path[i+len(folder):], lock.Packages[path]); err != nil {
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

// addRequirements reads pip's format, and returns the files that -r includes.
// Markers are not evaluated: a package for another platform is allowed too.
func (s *Set) addRequirements(lines []string) (includes []string, err error) {
	var joined strings.Builder
	for i, line := range append(lines, "") {
		line, continues := strings.CutSuffix(strings.TrimRightFunc(withoutComment(line), unicode.IsSpace), `\`)
		joined.WriteString(line)
		if joined.Len() > maxLineBytes {
			return nil, lineTooLong(i + 1)
		} else if continues {
			continue
		}
		line = strings.TrimSpace(joined.String())
		joined.Reset()
		if include, ok := includedBy(line); ok {
			if !strings.Contains(include, "://") {
				includes = append(includes, include)
			}
		} else if p, fromIndex, err := parseRequirement(line); err != nil {
			return nil, fmt.Errorf("line %d is not a requirement, nor is the file a package-lock.json or go.sum: %w", i+1, err)
		} else if fromIndex {
			if err := s.Add(p); err != nil {
				return nil, fmt.Errorf("line %d: %w", i+1, err)
			}
		}
	}
	return includes, nil
}

// withoutComment cuts at a # that starts a word.
func withoutComment(line string) string {
	previous := ' '
	for i, c := range line {
		if c == '#' && unicode.IsSpace(previous) {
			return line[:i]
		}
		previous = c
	}
	return line
}

func includedBy(line string) (path string, ok bool) {
	path, ok = strings.CutPrefix(line, "--requirement")
	if !ok {
		path, ok = strings.CutPrefix(line, "-r")
	}
	return strings.Trim(strings.TrimLeft(path, "= \t"), `"'`), ok
}

// parseRequirement reads NAME[EXTRAS] SPECIFIER ; MARKER --OPTIONS. Options,
// paths and URLs do not come from an index, and allow nothing.
func parseRequirement(line string) (p Package, fromIndex bool, err error) {
	words := strings.Fields(line)
	if option := slices.IndexFunc(words, func(word string) bool { return word[0] == '-' }); option >= 0 {
		words = words[:option]
	}
	line, _, _ = strings.Cut(strings.Join(words, " "), ";")
	end := strings.IndexAny(line+" ", " [(<>=!~")
	name, rest := line[:end], strings.TrimSpace(line[end:])
	if line == "" || line[0] == '.' || strings.ContainsAny(line, `/\@`) ||
		slices.ContainsFunc([]string{".whl", ".tar.gz", ".zip"}, func(ending string) bool { return strings.HasSuffix(name, ending) }) {
		return p, false, nil
	}
	if _, after, closed := strings.Cut(rest, "]"); closed && rest[0] == '[' {
		rest = after
	}
	rest = strings.Trim(rest, " ()")
	if rest != "" && !strings.ContainsAny(rest[:1], "<>=!~") {
		return p, false, errors.New("write a version after an operator, as in requests==2.31.0")
	}
	if exact, ok := strings.CutPrefix(rest, "=="); ok && exact != "" && !strings.ContainsAny(exact, "<>=~,") {
		rest = exact
	}
	p, err = New(PyPI, name, rest)
	return p, err == nil, err
}
