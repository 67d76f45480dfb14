package allowlist

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A Need is one dependency, as a registry states it. For npm its Version is a range.
type Need struct {
	Package
	// Extras are those that it asks for, and When those of the dependent that
	// call for it, if it is optional. Both are as in [Entry].
	Extras, When string
}

// AppliesTo reports whether a dependent with these extras has the need.
func (n Need) AppliesTo(extras string) bool {
	return n.When == "" || slices.ContainsFunc(strings.Split(n.When, ","), func(extra string) bool {
		return strings.Contains(","+extras+",", ","+extra+",")
	})
}

func normalExtras(list string) string {
	var extras []string
	for extra := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		if extra = pythonName(extra); extra != "" {
			extras = append(extras, extra)
		}
	}
	slices.Sort(extras)
	return strings.Join(slices.Compact(extras), ",")
}

var (
	requirementSyntax = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^\s*([\w.-]+)\s*(?:\[([^\]]*)\])?\s*\(?([^;@()]*)\)?\s*(?:;(.*))?$`)
	})
	extraMarker = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\bextra\s*==\s*['"]([^'"]*)['"]|['"]([^'"]*)['"]\s*==\s*extra\b`)
	})
)

// PythonNeed reads a requirement (PEP 508), unless it names a URL. Of its
// marker only the extras count, since a lock file covers every platform.
func PythonNeed(requirement string) (need Need, ok bool) {
	m := requirementSyntax().FindStringSubmatch(requirement)
	if m == nil {
		return need, false
	}
	p, err := New(PyPI, m[1], m[3])
	var when string
	for _, extra := range extraMarker().FindAllStringSubmatch(m[4], -1) {
		when += "," + extra[1] + extra[2]
	}
	return Need{p, normalExtras(m[2]), normalExtras(when)}, err == nil
}

// NPMNeed reads a dependency of a package.json, unless it is on git, a URL or a
// folder: those must not allow their namesake in the registry.
func NPMNeed(name, spec string) (need Need, ok bool) {
	if alias, isAlias := strings.CutPrefix(spec, "npm:"); isAlias {
		name, spec = cutNPMName(alias)
	}
	p, err := New(NPM, name, "")
	if _, isRange := parseNPMRange(spec); isRange {
		p.Version = strings.TrimSpace(spec)
	} else if !madeOf(spec, "-_.") || spec[0] == '.' || strings.HasSuffix(spec, ".tgz") { // else a tag, which may have named any version
		return need, false
	}
	return Need{Package: p}, err == nil && len(spec) <= maxPackageBytes
}

// cutNPMName splits NAME@REST, where NAME may have a scope.
func cutNPMName(text string) (name, rest string) {
	scoped := min(len(text), 1)
	name, rest, _ = strings.Cut(text[scoped:], "@")
	return text[:scoped] + name, rest
}
