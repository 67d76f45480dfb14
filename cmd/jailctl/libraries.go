package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cmd/internal/report"
)

// atBase is the key of the dynamic loader's address; see getauxval(3).
const atBase = 7

// listLibraries prints the files that this program needs in order to start in an image,
// the dynamic loader first. A static program has none.
func listLibraries([]string) error {
	vector, err := unix.Auxv()
	if err != nil {
		return err
	}
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var loaderAt string
	for _, pair := range vector {
		if pair[0] == atBase {
			loaderAt = fmt.Sprintf("%08x-", pair[1])
		}
	}
	var loader, libraries []string
	for line := range strings.Lines(string(maps)) {
		fields, name, isFile := strings.Cut(strings.TrimSuffix(line, "\n"), " /")
		name = "/" + name
		switch {
		case !isFile, name == self:
		case strings.HasPrefix(fields, loaderAt):
			loader = []string{name}
		case strings.Contains(fields, " r-xp "):
			libraries = append(libraries, name)
		}
	}
	return report.JSON(os.Stdout, append(loader, slices.DeleteFunc(libraries, func(name string) bool { return slices.Contains(loader, name) })...))
}
