package flags

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/rootfs"
)

// maxPolicyFiles bounds the work of merging, since each file is compared with all before it.
const maxPolicyFiles = 100

// mergeFiles fills in a policy from each --policy file in turn, and then from the other flags.
func (s *Set) mergeFiles(policy *nsjail.Policy) error {
	if len(s.files) > maxPolicyFiles {
		return fmt.Errorf("--policy may be given at most %d times; join some of the files", maxPolicyFiles)
	}
	for _, name := range s.files {
		if err := s.mergeFile(policy, name); err != nil {
			return fmt.Errorf("--policy %s: %w", name, err)
		}
	}
	policy.Protect = slices.Clone(s.files)
	return merge(policy, s.settings, "")
}

// setDefault gives one of jail's own flags a file's value, unless the command
// line has set it. In jailctl a flag of that name means something else.
func (s *Set) setDefault(name, text string) {
	if flag := s.Lookup(name); s.Name() == "jail" && flag != nil && !flag.Changed && text != "" {
		_ = flag.Value.Set(text) // the file's parser has checked it
	}
}

// mergeFile merges a file into a policy. Its paths are relative to the file's folder.
func (s *Set) mergeFile(policy *nsjail.Policy, name string) error {
	file, err := readPolicyFile(name)
	if err != nil {
		return err
	}
	dir := filepath.Dir(name)
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || rootfs.Within(dir, "/dev/fd") || dir == "/dev" {
		dir = "." // a pipe or a descriptor is in no folder
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := merge(policy, file.settings, dir); err != nil {
		return err
	}
	s.setDefault("json", file.json)
	s.setDefault("result", anchor(dir, file.result))
	return nil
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
	if dir != "" {
		option.EachPath(p, func(_ *option.Option, name *string) { *name = anchor(dir, *name) })
	}
}

// merge applies settings that override a policy. Lists are appended to, after
// the older items that the new ones contradict are removed. Relative paths are
// anchored at dir, unless that is empty.
func merge(p *nsjail.Policy, settings []setting, dir string) error {
	var newer nsjail.Policy
	if err := apply(&newer, settings); err != nil {
		return err
	}
	anchorPaths(&newer, dir)
	taken := map[string]bool{}
	for _, share := range slices.Concat(newer.ReadOnly, newer.Writable, newer.CopyOnWrite) {
		taken[mountPoint(share)] = true
	}
	for _, shares := range []*[]nsjail.Share{&p.ReadOnly, &p.Writable, &p.CopyOnWrite} {
		*shares = slices.DeleteFunc(*shares, func(share nsjail.Share) bool { return taken[mountPoint(share)] })
	}
	p.Without = slices.DeleteFunc(p.Without, func(layer nsjail.Layer) bool { return slices.Contains(newer.Require, layer) })
	p.Require = slices.DeleteFunc(p.Require, func(layer nsjail.Layer) bool { return slices.Contains(newer.Without, layer) })
	defer anchorPaths(p, dir)
	return apply(p, settings)
}

func mountPoint(share nsjail.Share) string {
	if share.Target == "" {
		place, _ := filepath.Abs(share.Source)
		return place
	} else if filepath.IsAbs(share.Target) {
		return filepath.Clean(share.Target)
	}
	return filepath.Join("/sandbox", share.Target)
}
