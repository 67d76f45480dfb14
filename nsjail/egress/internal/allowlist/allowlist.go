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

// Admits reports whether p's version, specifier or range takes in one version.
func (p Package) Admits(version string) bool {
	switch {
	case p.Version == "", p.Version == version:
		return true
	case p.Kind == PyPI:
		return satisfies(version, p.Version)
	case p.Kind == NPM && semver.Canonical("v"+p.Version) == "v"+p.Version:
		return strings.HasPrefix(version, p.Version+"+")
	case p.Kind == NPM:
		return inNPMRange(version, p.Version)
	}
	return version == p.Version+ModOnly
}

const maxPackageBytes = 1024

// New checks a name and a version, and spells them as their registry does.
func New(kind, name, version string) (Package, error) {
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
			return Package{}, errors.New("an npm name is NAME or @SCOPE/NAME")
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
