package allowlist

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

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
			return nil, fmt.Errorf("line %d is not a requirement, nor is the file a known lock file or go.sum: %w", i+1, err)
		} else if fromIndex {
			if err := s.Add(Entry{Package: p}); err != nil {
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
