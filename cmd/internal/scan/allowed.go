package scan

import (
	"strings"

	"github.com/jail/jail/nsjail/egress"
)

// New returns a Scanner whose parsers run in a sandbox, and tells warn if this
// host gives less of one. It judges imports by the values of --allow-package
// and --allow-packages, if there are any. Close must follow.
func New(packages, packageFiles []string, warn func(string)) (*Scanner, error) {
	s := new(Scanner)
	if len(packages)+len(packageFiles) > 0 {
		list, err := egress.Packages(packages, packageFiles)
		if err != nil {
			return nil, err
		}
		s.Allowed = byKind(list)
	}
	parser := &confinedParser{allowed: s.Allowed, warn: warn}
	s.parse, s.Close = parser.parse, parser.close
	return s, nil
}

// byKind sorts the names out of a list of KIND:NAME[@VERSION].
func byKind(packages []string) map[string][]string {
	allowed := map[string][]string{}
	for _, text := range packages {
		kind, name, _ := strings.Cut(text, ":")
		if at := strings.LastIndex(name, "@"); at > 0 {
			name = name[:at]
		}
		allowed[kind] = append(allowed[kind], name)
	}
	return allowed
}
