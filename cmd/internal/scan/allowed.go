package scan

import (
	"errors"
	"fmt"
	"strings"
)

// New returns a Scanner that judges imports by the values of --allow-package
// and --allow-packages, if there are any.
func New(packages, packageFiles []string) (*Scanner, error) {
	if len(packageFiles) > 0 {
		return nil, errors.New("--allow-packages cannot be read by a scan; name each with --allow-package")
	} else if len(packages) == 0 {
		return &Scanner{}, nil
	}
	allowed := map[string][]string{}
	for _, text := range packages {
		kind, name, _ := strings.Cut(text, ":")
		if name == "" || !listed("pypi npm go", kind) {
			return nil, fmt.Errorf("--allow-package %q: write KIND:NAME, with KIND pypi, npm or go", text)
		}
		if at := strings.LastIndex(name, "@"); at > 0 {
			name = name[:at]
		}
		allowed[kind] = append(allowed[kind], name)
	}
	return &Scanner{Allowed: allowed}, nil
}
