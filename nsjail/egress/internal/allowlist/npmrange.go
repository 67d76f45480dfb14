package allowlist

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/mod/semver"
)

// A bound is one comparison of an npm range. Its version starts with v, for package semver.
type bound struct{ operator, version string }

var npmComparator = sync.OnceValue(func() *regexp.Regexp {
	const part = `(\d{1,16}|[xX*])`
	return regexp.MustCompile(`^(<=|>=|<|>|=|~>?|\^)?\s*[v=]*` + part + `(?:\.` + part + `(?:\.` + part + `(?:-?([0-9A-Za-z][-.0-9A-Za-z]*))?(?:\+[-.0-9A-Za-z]+)?)?)?(?:\s+|$)`)
})

// parseNPMRange returns the alternatives of a range, in the grammar of node-semver.
func parseNPMRange(text string) (alternatives [][]bound, ok bool) {
	for rest := range strings.SplitSeq(text, "||") {
		if from, to, isSpan := strings.Cut(rest, " - "); isSpan {
			rest = ">=" + from + " <=" + to
		}
		var bounds []bound
		for rest = strings.TrimSpace(rest); rest != ""; {
			m := npmComparator().FindStringSubmatch(rest)
			if m == nil {
				return nil, false
			}
			bounds, rest = append(bounds, boundsOf(m[1], m[2:5], m[5])...), rest[len(m[0]):]
		}
		alternatives = append(alternatives, bounds)
	}
	return alternatives, true
}

// boundsOf spells out one comparator, whose parts may be wildcards or missing.
func boundsOf(operator string, parts []string, prerelease string) []bound {
	var numbers [3]int
	given := 0
	for ; given < len(numbers); given++ {
		n, err := strconv.Atoi(parts[given])
		if err != nil {
			break
		}
		numbers[given] = n
	}
	if given == 0 && (operator == "<" || operator == ">") {
		return []bound{{"<", "v0.0.0-0"}}
	} else if given == 0 {
		return nil
	}
	format := func(n [3]int) string { return fmt.Sprintf("v%d.%d.%d", n[0], n[1], n[2]) }
	// past is the first release that differs in the first count parts.
	past := func(count int) string {
		var next [3]int
		copy(next[:], numbers[:count])
		next[count-1]++
		return format(next)
	}
	least := format(numbers)
	if given == len(numbers) && prerelease != "" {
		least += "-" + prerelease
	}
	fixed := given
	switch {
	case operator == "^":
		if i := slices.IndexFunc(numbers[:], func(n int) bool { return n != 0 }); i >= 0 {
			fixed = i + 1
		}
	case strings.HasPrefix(operator, "~"):
		fixed = min(given, 2)
	case given == len(numbers), operator == ">=":
		return []bound{{operator, least}}
	case operator == ">":
		return []bound{{">=", past(given)}}
	case operator == "<":
		return []bound{{"<", least + "-0"}}
	case operator == "<=":
		return []bound{{"<", past(given) + "-0"}}
	}
	return []bound{{">=", least}, {"<", past(fixed) + "-0"}}
}

// inNPMRange admits a pre-release only where the range names one of the same
// release, or is open: npm takes the latest tag for *, whatever it is.
func inNPMRange(version, text string) bool {
	version = semver.Canonical("v" + version)
	release, _, early := strings.Cut(version, "-")
	alternatives, _ := parseNPMRange(text)
	return version != "" && slices.ContainsFunc(alternatives, func(bounds []bound) bool {
		named := !early || len(bounds) == 0
		for _, b := range bounds {
			sign := [...]string{"<", "=", ">"}[semver.Compare(version, b.version)+1]
			if !strings.Contains(b.operator, sign) && b.operator+sign != "=" {
				return false
			}
			named = named || strings.HasPrefix(b.version, release+"-")
		}
		return named
	})
}
