package flags

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/rootfs"
)

// loadPolicyFile lays a file over a policy, with its paths taken from the file's folder.
func loadPolicyFile(policy *nsjail.Policy, name string) (*policyFile, error) {
	file, err := readPolicyFile(name)
	if err != nil {
		return nil, err
	}
	dir := filepath.Dir(name)
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || rootfs.Within(dir, "/dev/fd") || dir == "/dev" {
		dir = "." // a pipe or a descriptor is in no folder
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := layOver(policy, file.settings, func(p *nsjail.Policy) { anchorPaths(p, dir) }); err != nil {
		return nil, err
	}
	file.result = anchor(dir, file.result)
	return file, nil
}

// anchor makes a path absolute. There is no shell to expand ~ in a file, so this does.
func anchor(dir, name string) string {
	if home := os.Getenv("HOME"); rootfs.Within(name, "~") && filepath.IsAbs(home) {
		return filepath.Join(home, name[1:])
	} else if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

func anchorPaths(p *nsjail.Policy, dir string) {
	for _, shares := range [][]nsjail.Share{p.ReadOnly, p.Writable, p.CopyOnWrite, p.Inputs} {
		for i := range shares {
			shares[i].Source = anchor(dir, shares[i].Source)
		}
	}
	for _, names := range [][]string{p.Hide, p.PackageFiles} {
		for i := range names {
			names[i] = anchor(dir, names[i])
		}
	}
	for i, tool := range p.Tools {
		if strings.Contains(tool, "/") {
			p.Tools[i] = anchor(dir, tool)
		}
	}
	p.OutDir = anchor(dir, p.OutDir)
	if p.Audit != "off" {
		p.Audit = anchor(dir, p.Audit)
	}
	if p.Seccomp != "default" && p.Seccomp != "strict" {
		p.Seccomp = anchor(dir, p.Seccomp)
	}
}

// layOver applies settings that win over what a policy has. Lists add up, less
// the older items that the new ones contradict. settle has the last word on paths.
func layOver(p *nsjail.Policy, settings []setting, settle func(*nsjail.Policy)) error {
	var newer nsjail.Policy
	if err := apply(&newer, settings); err != nil {
		return err
	}
	settle(&newer)
	taken := map[string]bool{}
	for _, share := range slices.Concat(newer.ReadOnly, newer.Writable, newer.CopyOnWrite) {
		taken[placeOf(share)] = true
	}
	for _, shares := range []*[]nsjail.Share{&p.ReadOnly, &p.Writable, &p.CopyOnWrite} {
		*shares = slices.DeleteFunc(*shares, func(share nsjail.Share) bool { return taken[placeOf(share)] })
	}
	p.Without = slices.DeleteFunc(p.Without, func(layer nsjail.Layer) bool { return slices.Contains(newer.Require, layer) })
	p.Require = slices.DeleteFunc(p.Require, func(layer nsjail.Layer) bool { return slices.Contains(newer.Without, layer) })
	defer settle(p)
	return apply(p, settings)
}

// placeOf is where a share shows inside.
func placeOf(share nsjail.Share) string {
	if share.Target == "" {
		place, _ := filepath.Abs(share.Source)
		return place
	} else if filepath.IsAbs(share.Target) {
		return filepath.Clean(share.Target)
	}
	return filepath.Join("/sandbox", share.Target)
}
