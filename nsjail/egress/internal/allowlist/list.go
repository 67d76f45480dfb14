package allowlist

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A list travels as lines, which --plan shows. These mark the lines that are more than a package.
const (
	withDependencies = " with its dependencies"
	filesAt          = "files at "
)

// An Entry is one line of a list. Its name may end in *, for any name that starts so.
type Entry struct {
	Package
	// Extras are PyPI's, sorted, with commas between them.
	Extras   string
	WithDeps bool
}

func (e Entry) String() string {
	if e.Extras != "" {
		e.Name += "[" + e.Extras + "]"
	}
	if e.WithDeps {
		return e.Package.String() + withDependencies
	}
	return e.Package.String()
}

// Parse reads KIND:NAME[@VERSION], where NAME may end in * or, for PyPI, in [EXTRAS].
func Parse(text string) (e Entry, err error) {
	kind, name, _ := strings.Cut(text, ":")
	version := ""
	if at := strings.LastIndexByte(name, '@'); at > 0 && at == len(name)-1 {
		return e, errors.New("no version follows the @")
	} else if at > 0 {
		name, version = name[:at], name[at+1:]
	}
	if before, extras, ok := strings.Cut(name, "["); ok && kind == PyPI {
		extras, closed := strings.CutSuffix(extras, "]")
		if !closed || len(extras) > maxPackageBytes || !madeOf(extras, "-_., ") {
			return e, errors.New("write extras after the name, as in pypi:requests[socks]@2.31.0")
		}
		name, e.Extras = before, normalExtras(extras)
	}
	prefix, isPattern := strings.CutSuffix(name, "*")
	if strings.Contains(prefix, "*") {
		return e, errors.New("a * may only end a name, as in npm:@scope/*")
	} else if !isPattern {
		e.Package, err = New(kind, name, version)
		return e, err
	}
	// A prefix is good if some name starts with it.
	for _, rest := range []string{"x", "x.x"} {
		if e.Package, err = New(kind, prefix+rest, version); err == nil {
			e.Name = e.Name[:len(e.Name)-len(rest)] + "*"
			break
		}
	}
	return e, err
}

// ParseLine reads what [Entry.String] wrote.
func ParseLine(line string) (Entry, error) {
	line, withDeps := strings.CutSuffix(line, withDependencies)
	e, err := Parse(line)
	e.WithDeps = withDeps
	return e, err
}

func (e Entry) IsPattern() bool { return strings.HasSuffix(e.Name, "*") }

// Covers reports whether the entry is about a package, whatever its version.
func (e Entry) Covers(p Package) bool {
	prefix, isPattern := strings.CutSuffix(e.Name, "*")
	return e.Kind == p.Kind && (e.Name == p.Name || isPattern && strings.HasPrefix(p.Name, prefix))
}

// A List is what a run allows by name. It does not change.
type List struct {
	// Roots are the entries whose dependencies are allowed too.
	Roots []Entry
	// FileOrigins are where lock files say that their packages are, each as [Origin] writes it.
	FileOrigins []string

	// versions is keyed by the package with no version.
	versions map[Package][]string
	patterns []Entry
	kinds    map[string]bool
}

// ParseList reads what [Set.Lines] wrote.
func ParseList(lines []string) (*List, error) {
	list := &List{versions: map[Package][]string{}, kinds: map[string]bool{}}
	for _, line := range lines {
		if origin, ok := strings.CutPrefix(line, filesAt); ok {
			list.FileOrigins = append(list.FileOrigins, origin)
			continue
		}
		e, err := ParseLine(line)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
		list.kinds[e.Kind] = true
		if e.WithDeps {
			list.Roots = append(list.Roots, e)
		}
		if key := (Package{Kind: e.Kind, Name: e.Name}); e.IsPattern() {
			list.patterns = append(list.patterns, e)
		} else {
			list.versions[key] = append(list.versions[key], e.Version)
		}
	}
	return list, nil
}

// Versions returns the versions listed for a name, or nil if it is not listed.
func (l *List) Versions(kind, name string) []string {
	p := Package{Kind: kind, Name: name}
	versions := slices.Clip(l.versions[p])
	for _, pattern := range l.patterns {
		if pattern.Covers(p) {
			versions = append(versions, pattern.Version)
		}
	}
	return versions
}

// Allows reports whether one version of a package is listed.
func (l *List) Allows(p Package) bool {
	return slices.ContainsFunc(l.Versions(p.Kind, p.Name), func(listed string) bool { return Package{p.Kind, p.Name, listed}.Admits(p.Version) })
}

func (l *List) Has(kind string) bool { return l.kinds[kind] }

// Names returns the names and patterns of one kind, in no order.
func (l *List) Names(kind string) (names []string) {
	for p := range l.versions {
		if p.Kind == kind {
			names = append(names, p.Name)
		}
	}
	for _, pattern := range l.patterns {
		if pattern.Kind == kind {
			names = append(names, pattern.Name)
		}
	}
	return names
}
