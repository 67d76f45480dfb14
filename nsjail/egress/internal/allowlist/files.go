package allowlist

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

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
	smallPerItem = 8
)

// A Set gathers the packages of one run. It refuses as soon as a limit is passed.
type Set struct {
	// UsesPublicPyPI says that a uv.lock names pypi.org as its index.
	UsesPublicPyPI bool
	// HasTarballURLs says that a lock file has an npm dependency on a URL.
	HasTarballURLs bool

	packages     map[Entry]bool
	origins      []string
	bytes, items int
}

func (s *Set) Add(e Entry) error {
	if s.packages == nil {
		s.packages = map[Entry]bool{}
	}
	s.packages[e] = true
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
	for _, origin := range s.origins {
		lines = append(lines, filesAt+origin)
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

// AddFile allows the packages of a requirements.txt, a lock file or a
// go.sum. It goes by the content, since such files have many names.
func (s *Set) AddFile(path string) error {
	for paths, i := []string{filepath.Clean(path)}, 0; i < len(paths); i++ {
		// The caller may give a pipe, but one that a file names would never end.
		if info, err := os.Stat(paths[i]); i > 0 && err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s includes %s, which is not a regular file; remove that -r", path, paths[i])
		}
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

// lockSign matches a line that only one kind of lock file has. Its groups are
// for TOML, pnpm, Yarn 2 and later, and Yarn 1.
var lockSign = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:(version ?= ?\d+\s*$|["']?lock-version["']?\s*=\s*["']|\[\[packages?\]\])|(lockfileVersion:)|(__metadata:)|(# yarn lockfile v1|  version "))`)
})

// lockReader returns what reads a lock file in TOML, YAML or Yarn's format, or nil if the text is none.
func (s *Set) lockReader(text string) func() error {
	const telling = 64 // bytes of a line
	for line := range strings.Lines(text) {
		switch m := lockSign().FindStringSubmatch(line[:min(len(line), telling)]); {
		case m == nil:
		case m[1] != "":
			return func() error { return s.addPythonLock(text) }
		case m[2] != "":
			return func() error { return eachDocument(text, "pnpm-lock.yaml", s.addPNPMLock) }
		case m[3] != "":
			return func() error { return eachDocument(text, "yarn.lock", s.addYarnLock) }
		default:
			return func() error { return s.addYarn1Lock(strings.Split(text, "\n")) }
		}
	}
	return nil
}

// addText adds one file, and returns the files that it includes.
func (s *Set) addText(text string) (includes []string, err error) {
	// Parsing costs by the item, repeats included, and counting them first costs next to nothing.
	count := func(marks ...string) {
		for _, mark := range marks {
			s.items += strings.Count(text, mark)
		}
	}
	// Real files have many of these marks, which cost less than the others.
	countSmall := func(mark string) { s.items += strings.Count(text, mark) / smallPerItem }
	var readLock func() error
	isJSON := strings.HasPrefix(strings.TrimSpace(text), "{")
	s.bytes += len(text)
	if isJSON {
		count("{", "[")
		countSmall(",")
	} else if count("\n", ","); s.items <= maxItems {
		if readLock = s.lockReader(text); readLock != nil {
			count("{", "[", "- ", "? ", "\u0085", "\u2028", "\u2029") // YAML ends a line at the last three
			countSmall(".")
		}
	}
	switch {
	case s.bytes > maxFileBytes:
		return nil, fmt.Errorf("the lists together are larger than the limit of %d MiB; list only the packages that the run installs", maxFileBytes>>20)
	case s.items > maxItems:
		return nil, fmt.Errorf("the lists have more than the limit of %d lines, version clauses and objects; list only the packages that the run installs", maxItems)
	case isJSON:
		return nil, s.addPackageLock(text)
	}
	lines := strings.Split(text, "\n")
	if i := slices.IndexFunc(lines, func(line string) bool { return len(line) > maxLineBytes }); i >= 0 {
		return nil, lineTooLong(i + 1)
	} else if readLock != nil {
		return nil, readLock()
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
			err = s.Add(Entry{Package: p})
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	return nil
}
