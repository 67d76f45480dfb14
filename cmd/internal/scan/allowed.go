package scan

import (
	"strings"

	"github.com/jail/jail/nsjail/egress"
)

// New returns a Scanner that judges imports by the values of --allow-package
// and --allow-packages, if there are any.
func New(packages, packageFiles []string) (*Scanner, error) {
	if len(packages)+len(packageFiles) == 0 {
		return &Scanner{}, nil
	}
	list, err := egress.Packages(packages, packageFiles)
	allowed := map[string][]string{}
	for _, text := range list {
		kind, name, _ := strings.Cut(text, ":")
		if at := strings.LastIndex(name, "@"); at > 0 {
			name = name[:at]
		}
		allowed[kind] = append(allowed[kind], name)
	}
	return &Scanner{Allowed: allowed}, err
}
