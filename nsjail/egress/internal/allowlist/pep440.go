package allowlist

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A pythonVersion is a version as PEP 440 orders them.
type pythonVersion struct {
	// release starts with the epoch.
	release []int
	// suffix is the kind and number of pre-release, then the post and dev numbers.
	suffix [4]int
	local  string
}

const final = math.MaxInt

var pythonVersionSyntax = sync.OnceValue(func() *regexp.Regexp {
	const number, gap = `(\d{1,18})`, `[-_.]?`
	return regexp.MustCompile(`^v?(?:` + number + `!)?(\d{1,18}(?:\.\d{1,18})*)` +
		`(?:` + gap + `(alpha|a|beta|b|rc|c|preview|pre)` + gap + number + `?)?` +
		`(-` + number + `|` + gap + `(?:post|rev|r)` + gap + number + `?)?` +
		`(` + gap + `dev` + gap + number + `?)?(?:\+([a-z0-9][-_.a-z0-9]*))?$`)
})

func parsePythonVersion(text string) (v pythonVersion, ok bool) {
	m := pythonVersionSyntax().FindStringSubmatch(strings.ToLower(text))
	if m == nil {
		return v, false
	}
	number := func(digits string) int { n, _ := strconv.Atoi(digits); return n }
	epoch, release, pre, post, dev := m[1], m[2], m[3], m[5], m[8]
	for part := range strings.SplitSeq(epoch+"."+release, ".") {
		v.release = append(v.release, number(part))
	}
	v.suffix = [4]int{final, 0, -1, final}
	for part := range strings.FieldsSeq(strings.ReplaceAll(pythonName(m[10]), "-", " ")) {
		if strings.Trim(part, "0123456789") == "" {
			part = strings.TrimLeft(part, "0") // it is compared as a number
		}
		v.local += part + "."
	}
	if pre != "" {
		v.suffix[0], v.suffix[1] = int(min(pre[0], 'c')), number(m[4]) // rc, pre and preview all mean c
	} else if post == "" && dev != "" {
		v.suffix[0] = 0
	}
	if post != "" {
		v.suffix[2] = number(m[6] + m[7])
	}
	if dev != "" {
		v.suffix[3] = number(m[9])
	}
	return v, true
}

// compareRelease compares the first n parts, with zeros for those left out.
func (v pythonVersion) compareRelease(other pythonVersion, n int) int {
	padded := func(release []int) []int { return slices.Concat(release, make([]int, n))[:n] }
	return slices.Compare(padded(v.release), padded(other.release))
}

// compare leaves local versions out.
func (v pythonVersion) compare(other pythonVersion) int {
	return cmp.Or(v.compareRelease(other, max(len(v.release), len(other.release))), slices.Compare(v.suffix[:], other.suffix[:]))
}

// ComparePython orders two versions, with any that is malformed first.
func ComparePython(a, b string) int {
	v, _ := parsePythonVersion(a)
	w, _ := parsePythonVersion(b)
	return v.compare(w)
}

// A clause is one comparison of a specifier.
type clause struct {
	operator, text string
	version        pythonVersion
	wildcard       bool
}

// parseSpecifier reads clauses with no spaces in them. A bare version means ==.
func parseSpecifier(text string) (clauses []clause, err error) {
	for _, part := range strings.FieldsFunc(text, func(c rune) bool { return c == ',' }) {
		c := clause{text: strings.TrimLeft(part, "<>=!~")}
		c.operator = cmp.Or(part[:len(part)-len(c.text)], "==")
		exact, wildcard := strings.CutSuffix(c.text, ".*")
		version, ok := parsePythonVersion(exact)
		c.version, c.wildcard = version, wildcard
		switch c.operator {
		case "===":
			ok = madeOf(c.text, "-_.+!")
		case "==", "!=", "<", "<=", ">", ">=":
		case "~=":
			ok = ok && len(c.version.release) > 2
		default:
			ok = false
		}
		if !ok {
			return nil, errors.New("write a PyPI version such as 1.2.3, or a specifier such as >=1.2,<2")
		}
		clauses = append(clauses, c)
	}
	return clauses, nil
}

func satisfies(version, specifier string) bool {
	clauses, err := parseSpecifier(specifier)
	return err == nil && !slices.ContainsFunc(clauses, func(c clause) bool { return !c.admits(version) })
}

func (c clause) admits(text string) bool {
	if c.operator == "===" {
		return strings.EqualFold(text, c.text)
	}
	v, ok := parsePythonVersion(text)
	if !ok {
		return false
	}
	w := c.version
	order := v.compare(w)
	equal := order == 0 && (w.local == "" || w.local == v.local)
	if c.wildcard {
		equal = v.compareRelease(w, len(w.release)) == 0
	}
	switch c.operator {
	case "==":
		return equal
	case "!=":
		return !equal
	case "<=":
		return order <= 0
	case ">=":
		return order >= 0
	case "<": // <2 is not meant to admit 2rc1, nor <2.post1 to admit 2.post1.dev0
		if w.suffix[0] == final && w.suffix[3] == final {
			w.suffix[3] = 0
			if w.suffix[2] < 0 {
				w.suffix[0] = 0
			}
		}
		return v.compare(w) < 0
	case ">": // nor >2 to admit 2.post1, nor >2rc1 to admit 2rc1.post1
		if w.suffix[2] < 0 && w.suffix[3] == final {
			w.suffix[2] = final
		}
		return v.compare(w) > 0
	}
	return order >= 0 && v.compareRelease(w, len(w.release)-1) == 0
}

// PythonFileVersion returns the version in the name of one of a project's
// wheels or source archives, or "" if it is not the project's or has none.
func PythonFileVersion(project, file string) string {
	for i := range len(file) {
		if file[i] != '-' || pythonName(file[:i]) != project {
			continue
		}
		rest := file[i+1:]
		if strings.HasSuffix(rest, ".whl") {
			version, _, _ := strings.Cut(rest, "-")
			return version
		}
		for _, ending := range []string{".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz", ".tar"} {
			if version, ok := strings.CutSuffix(rest, ending); ok {
				return version
			}
		}
	}
	return ""
}

// PythonFileProject returns the project that a wheel or source archive is named for, or "".
func PythonFileProject(file string) string {
	const maxFileName = 255
	for i := range min(len(file), maxFileName) {
		if file[i] == '-' {
			project := pythonName(file[:i])
			if _, ok := parsePythonVersion(PythonFileVersion(project, file)); ok {
				return project
			}
		}
	}
	return ""
}
