package nsjail

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
)

// maxAccountsBytes bounds an image's passwd and group files, which each run reads.
const maxAccountsBytes = 1 << 20

// resolveImage puts an image beneath the root, and takes its settings where
// the caller gave none.
func (s *spec) resolveImage() error {
	if s.policy.Image == "" {
		return nil
	}
	if err := s.useImage(); err != nil {
		return fmt.Errorf("--image: %w", err)
	}
	return nil
}

func (s *spec) useImage() error {
	store, err := state.Images.Path()
	if err != nil {
		return err
	}
	base, err := image.Store(store).Find(s.policy.Image)
	if err != nil {
		return err
	}
	if s.setup.Root.Base, err = rootfs.Resolve(base.Root); err != nil {
		return err
	}
	s.notes = append(s.notes, "the root is the image "+base.Name+", from "+base.Source)
	s.onPrepare = append(s.onPrepare, func(r *run) error {
		release, err := base.Hold()
		if err == nil {
			r.atClose(release)
		}
		return err
	})
	s.takeImageEnv(base.Env)
	s.takeImageDir(base.WorkingDir)
	if err := s.placeShares(base); err != nil {
		return err
	}
	s.protect(s.setup.Root.Base.Path)
	if s.cmd.changes != "" {
		return s.resolveBuild(base)
	}
	s.addImageAccounts(base)
	return nil
}

func (s *spec) takeImageEnv(env []string) {
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		if s.setsVariable(name) {
			continue
		}
		if name == "PATH" {
			// The caller's shared folders stay first, as they are without an image.
			shared := slices.DeleteFunc(strings.Split(s.searchPath(), ":"), func(folder string) bool { return !s.shows(folder) })
			value = strings.Join(append(shared, value), ":")
		}
		s.setEnv(name, value)
	}
}

// takeImageDir starts in the image's folder, unless the caller chose one or
// brought files to work on. Builders write "/" when the image has none.
func (s *spec) takeImageDir(dir string) {
	brought := len(s.policy.Inputs)+len(s.policy.Files) > 0 || slices.ContainsFunc(s.shares, func(share rootfs.Entry) bool { return rootfs.Within(share.Path, workDir) })
	if dir != "" && dir != "/" && !brought && s.spawn.Dir == path.Join(workDir, s.policy.Dir) {
		s.spawn.Dir = path.Join(dir, s.policy.Dir)
	}
}

// placeShares moves each share to where the image's links lead. Otherwise the
// folders made for a share at /lib/x would hide a /lib that is a link.
func (s *spec) placeShares(base *image.Image) error {
	entries := s.setup.Root.Entries
	first := len(entries) - len(s.shares)
	for i := range s.shares {
		share, earlier := &s.shares[i], entries[:first+i]
		dir, err := base.Follow(path.Dir(share.Path), func(name string) bool {
			return slices.ContainsFunc(earlier, func(entry rootfs.Entry) bool {
				return rootfs.Within(name, entry.Path) || rootfs.Within(entry.Path, name)
			})
		})
		if err != nil {
			return err
		}
		place := path.Join(dir, path.Base(share.Path))
		if place != share.Path && (rootfs.Within(place, "/proc") || s.hasOwn(place)) {
			return fmt.Errorf("the image's links lead from %s to %s, which is taken; give the share another place with SRC:DST", share.Path, place)
		}
		share.Path, entries[first+i].Path = place, place
	}
	outermostFirst := func(a, b rootfs.Entry) int { return cmp.Compare(len(a.Path), len(b.Path)) }
	slices.SortStableFunc(s.shares, outermostFirst)
	slices.SortStableFunc(entries[first:], outermostFirst)
	return nil
}

// addImageAccounts adds the image's users and groups to the generated ones,
// but for those whose name or number is taken.
func (s *spec) addImageAccounts(base *image.Image) {
	for i := range s.setup.Root.Entries {
		entry := &s.setup.Root.Entries[i]
		if entry.Kind != rootfs.File || entry.Path != "/etc/passwd" && entry.Path != "/etc/group" {
			continue
		}
		name, err := base.Follow(entry.Path, nil)
		if info, statErr := os.Lstat(base.Root + name); err != nil || statErr != nil || info.Size() > maxAccountsBytes {
			continue
		}
		text, _ := os.ReadFile(base.Root + name)
		var merged strings.Builder
		merged.WriteString(entry.Text)
		for line := range strings.SplitSeq(string(text), "\n") {
			fields := strings.Split(line, ":")
			if len(fields) > 2 && fields[2] != strconv.Itoa(s.setup.ID) && !strings.Contains("\n"+entry.Text, "\n"+fields[0]+":") {
				merged.WriteString(line + "\n")
			}
		}
		entry.Text = merged.String()
	}
}

// imageHas reports whether the image, if there is one, has something at a path.
func (s *spec) imageHas(inside string) bool {
	base := image.Image{Root: s.setup.Root.Base.Path}
	if base.Root == "" {
		return false
	}
	name, err := base.Follow(inside, nil)
	return err == nil && exists(base.Root+name)
}
