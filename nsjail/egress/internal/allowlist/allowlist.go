// Package allowlist reads which packages a run may install, and matches names
// and versions by each registry's own rules.
package allowlist

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
)

const (
	PyPI = "pypi"
	NPM  = "npm"
	Go   = "go"
)

// ModOnly ends a Go version of which only go.mod is allowed, as in go.sum.
const ModOnly = "/go.mod"

// A Package is a name in its registry's canonical spelling. An empty Version
// means any; for PyPI it may be a specifier, such as ">=2,<3".
type Package struct{ Kind, Name, Version string }

func (p Package) String() string {
	if p.Version == "" {
		return p.Kind + ":" + p.Name
	}
	return p.Kind + ":" + p.Name + "@" + p.Version
}

// Parse reads KIND:NAME[@VERSION].
func Parse(text string) (Package, error) {
	kind, name, _ := strings.Cut(text, ":")
	if at := strings.LastIndexByte(name, '@'); at > 0 && at == len(name)-1 {
		return Package{}, errors.New("no version follows the @")
	} else if at > 0 {
		return New(kind, name[:at], name[at+1:])
	}
	return New(kind, name, "")
}

// New checks a name and a version, and spells them as their registry does.
func New(kind, name, version string) (Package, error) {
	const maxPackageBytes = 1024
	if len(name)+len(version) > maxPackageBytes {
		return Package{}, fmt.Errorf("a package's name and version may have %d bytes at most", maxPackageBytes)
	}
	switch kind {
	case PyPI:
		if !madeOf(name, "-_.") || !madeOf(name[:1]+name[len(name)-1:], "") {
			return Package{}, errors.New("a PyPI name is letters and digits, with -, _ or . between them; a version follows an @")
		}
		name, version = pythonName(name), strings.Join(strings.Fields(version), "")
		if _, err := parseSpecifier(version); err != nil {
			return Package{}, err
		}
	case NPM:
		parts := []string{name}
		if scoped, ok := strings.CutPrefix(name, "@"); ok {
			scope, rest, _ := strings.Cut(scoped, "/")
			parts = []string{scope, rest}
		}
		if len(name) > 214 || name == "-" || slices.ContainsFunc(parts, func(part string) bool { return !madeOf(part, "-_.~!'()") || part[0] == '.' }) {
			return Package{}, errors.New("an npm name is NAME or @SCOPE/NAME, with no patterns")
		}
		if version != "" {
			version, _, _ = strings.Cut(strings.TrimLeft(version, "=v"), "+")
			if semver.Canonical("v"+version) != "v"+version {
				return Package{}, errors.New("give one exact npm version, such as 1.2.3, or none for any")
			}
		}
	case Go:
		if err := module.CheckPath(name); err != nil {
			return Package{}, err
		}
		if exact := strings.TrimSuffix(version, ModOnly); version != "" && (exact == "" || module.CanonicalVersion(exact) != exact) {
			return Package{}, errors.New("give one exact Go version, such as v1.2.3, or none for any")
		}
	default:
		return Package{}, errors.New("write KIND:NAME or KIND:NAME@VERSION, where KIND is pypi, npm or go")
	}
	return Package{kind, name, version}, nil
}

// madeOf reports whether text is one or more ASCII letters, digits and others.
func madeOf(text, others string) bool {
	return text != "" && !strings.ContainsFunc(text, func(c rune) bool {
		return (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'z') && !strings.ContainsRune(others, c)
	})
}

// pythonName is the normal form of PEP 503.
func pythonName(name string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(name), func(c rune) bool { return strings.ContainsRune("-_.", c) }), "-")
}

// A List holds the allowed versions of each package, keyed by the package with no version.
type List map[Package][]string

// ParseList reads what [Package.String] wrote.
func ParseList(lines []string) (List, error) {
	list := List{}
	for _, line := range lines {
		p, err := Parse(line)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
		key := Package{Kind: p.Kind, Name: p.Name}
		list[key] = append(list[key], p.Version)
	}
	return list, nil
}

// Versions returns the versions listed for a name, or nil if it is not listed.
func (l List) Versions(kind, name string) []string { return l[Package{Kind: kind, Name: name}] }

// Allows reports whether one version of a package is listed.
func (l List) Allows(p Package) bool {
	return slices.ContainsFunc(l.Versions(p.Kind, p.Name), func(listed string) bool {
		switch {
		case listed == "", listed == p.Version:
			return true
		case p.Kind == PyPI:
			return satisfies(p.Version, listed)
		case p.Kind == NPM:
			return strings.HasPrefix(p.Version, listed+"+")
		}
		return p.Version == listed+ModOnly
	})
}

func (l List) Has(kind string) bool {
	for p := range l {
		if p.Kind == kind {
			return true
		}
	}
	return false
}
