package mounts

import (
	"fmt"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/rootfs"
)

// ResolveUnplanted resolves a host path, which may not exist yet, unless it has a symlink that a program could have made.
// That program may still be running, so the links that are judged and the path that is returned come from one walk.
func ResolveUnplanted(name string) (string, error) {
	absolute, err := hostfs.Abs(name)
	if err != nil {
		return "", err
	}
	e := NewEditor(new(plan.Builder), Request{})
	links, _, end := rootfs.Follow(absolute, nil)
	for _, link := range links {
		if e.WrittenIn(link.Path, link.Text) != "" {
			return "", fmt.Errorf("%s has the link %s, which a program could have planted; if you mean %s, name that", name, link.Path, end)
		}
	}
	return end, e.Host.Err
}
