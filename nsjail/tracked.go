package nsjail

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/gitindex"
	"github.com/jail/jail/rootfs"
)

// untracked returns the parts of a resolved host path that the program could
// not read from git anyway. Hiding the others would protect nothing, and git
// would see them as changed. The program gets folder, and the other shares.
func (s *spec) untracked(name, folder string) []string {
	gives := func(hostPath string) bool { return rootfs.Within(hostPath, folder) || s.gives(hostPath) }
	for top := path.Dir(name); top != "/" && gives(top); top = path.Dir(top) {
		if repository, found := findRepository(top); found {
			if !gives(repository.common) {
				break
			}
			return untrackedIn(top, name, repository.tracked(strings.TrimPrefix(name, top+"/")))
		}
	}
	return []string{name}
}

func untrackedIn(top, name string, tracked map[string]string) (names []string) {
	relative := strings.TrimPrefix(name, top+"/")
	if object, found := tracked[relative]; found {
		if info, err := os.Lstat(name); err == nil && !info.Mode().IsRegular() && !info.IsDir() {
			return nil // a link, whose text git holds
		} else if gitindex.Holds(object, []byte(readSmall(name))) {
			return nil
		}
	}
	for other := range tracked {
		if !strings.HasPrefix(other, relative+"/") {
			continue
		}
		entries, err := os.ReadDir(name)
		if err != nil || len(entries) > maxHidden {
			break
		}
		for _, entry := range entries {
			if entry.Type()&os.ModeSymlink == 0 {
				names = append(names, untrackedIn(top, path.Join(name, entry.Name()), tracked)...)
			}
		}
		return names
	}
	return []string{name}
}

// gives reports whether the program gets a resolved host path, shared or copied.
func (s *spec) gives(hostPath string) bool {
	return slices.ContainsFunc(slices.Concat(s.shares, s.inputPlaces()), func(share rootfs.Entry) bool {
		return share.Source.Path != "" && rootfs.Within(hostPath, share.Source.Path)
	})
}

// A repository is git's folder for one working tree, and the folder that it
// has in common with the others. Both are resolved, and usually the same.
type repository struct{ own, common string }

// findRepository follows the .git at the top of a working tree.
func findRepository(top string) (r repository, found bool) {
	follow := func(base, text string) string {
		if text = strings.TrimSpace(text); !path.IsAbs(text) {
			text = base + "/" + text
		}
		if source, err := rootfs.Resolve(text); err == nil && source.IsDir() {
			return source.Path
		}
		return ""
	}
	if r.own = follow(top, ".git"); r.own == "" {
		if target, isPointer := strings.CutPrefix(readSmall(top+"/.git"), "gitdir:"); isPointer {
			r.own = follow(top, target)
		}
	}
	if r.own == "" {
		return r, false
	}
	if r.common = follow(r.own, readSmall(r.own+"/commondir")); r.common == "" {
		r.common = r.own
	}
	return r, true
}

func (r repository) tracked(name string) map[string]string {
	index := openRegular(r.own + "/index")
	if index == nil {
		return nil
	}
	defer index.Close()
	hashBytes := gitindex.SHA1
	if config := strings.Join(strings.Fields(readSmall(r.common+"/config")), ""); strings.Contains(strings.ToLower(config), "objectformat=sha256") {
		hashBytes = gitindex.SHA256
	}
	return gitindex.Tracked(index, hashBytes, name)
}
