package batch

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Roots are the patterns of --allow-root: the images, snapshots and kept changes that a job may name.
type Roots []string

// Check refuses a pattern that is malformed.
func (r Roots) Check() error {
	for _, pattern := range r {
		if _, err := match(pattern, ""); err != nil || pattern == "" {
			return fmt.Errorf("--allow-root %q is not a pattern; write a name, or one like 'task-*'", pattern)
		}
	}
	return nil
}

// Admit refuses a job that names a root which no pattern matches. It does not tell whether that root exists.
func (r Roots) Admit(job *Job) error {
	for _, root := range [][2]string{{"image", job.image}, {"from", job.from}} {
		field, name := root[0], root[1]
		if name != "" && !slices.ContainsFunc(r, func(pattern string) bool { ok, _ := match(pattern, name); return ok }) {
			return fmt.Errorf("%q is %.200q, which no --allow-root matches; only the operator can add one", field, name)
		}
	}
	return nil
}

// match lets * cover a slash too, which in an image's name is a character like any other.
func match(pattern, name string) (bool, error) {
	return path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00"))
}
