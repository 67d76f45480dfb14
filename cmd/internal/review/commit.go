package review

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/kept"
	"github.com/jail/jail/rootfs/workspace"
)

// temporaryPrefix starts the name of a new file that waits beside its place.
const temporaryPrefix = ".jail-"

// A journal is what an apply does to the host besides the changes, written down first.
// It exists while an apply is under way, or after one was interrupted.
type journal struct {
	Temporary []workspace.Text `json:"temporary"`
	// Opened are the read-only folders that were made writable, with their modes.
	Opened map[workspace.Text]uint32 `json:"opened"`
}

// tidy removes the temporary files, and gives the folders their modes back.
func (j journal) tidy(h host) {
	for _, name := range j.Temporary {
		if path.IsAbs(string(name)) {
			_ = h.in(string(name), func(dir int, base string) error { return unix.Unlinkat(dir, base, 0) })
		}
	}
	j.closeFolders(h)
}

func (j journal) closeFolders(h host) {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(j.Opened))) {
		if mode := j.Opened[name]; path.IsAbs(string(name)) && h.stat(string(name)).Mode&0o777 == mode|0o700 {
			_ = h.chmod(string(name), mode)
		}
	}
}

// A step is a change that the host still lacks.
type step struct {
	*change
	// found is what was at the path when it was checked.
	found unix.Stat_t
	// home is the nearest folder above it that exists, and temporary is where its new content waits there.
	home, temporary string
}

func (s *step) foundFolder() bool { return s.found.Mode&unix.S_IFMT == unix.S_IFDIR }

// applySteps first writes every new file beside its place, which is all that needs
// space. Only then does it touch what the host had, a rename at a time.
func (p *plan) applySteps(ctx context.Context, steps []*step, resumed bool) error {
	if len(steps) == 0 {
		return nil
	}
	j, homes := p.prepare(steps)
	if err := p.writeJSON(kept.JournalName, j); err != nil {
		return fmt.Errorf("%w; nothing was applied", err)
	}
	if err := p.stage(ctx, j, steps, homes); err != nil {
		j.tidy(p.host)
		if !resumed {
			os.Remove(p.file(kept.JournalName))
		}
		return fmt.Errorf("%w; nothing was applied, and the changes are still kept", err)
	}
	if err := p.commit(j, steps, homes); err != nil {
		j.tidy(p.host)
		return fmt.Errorf("%w; the changes are still kept, so run apply again to finish", err)
	}
	return nil
}

func (p *plan) prepare(steps []*step) (j journal, homes []string) {
	j.Opened = map[workspace.Text]uint32{}
	seen := map[string]bool{}
	for i, s := range steps {
		for s.home = path.Dir(s.path); !seen[s.home] && !p.host.isFolder(s.home); {
			s.home = path.Dir(s.home)
		}
		if !seen[s.home] {
			seen[s.home], homes = true, append(homes, s.home)
			if stat := p.host.stat(s.home); stat.Mode&0o700 != 0o700 && int(stat.Uid) == os.Geteuid() {
				j.Opened[workspace.Text(s.home)] = stat.Mode & 0o777
			}
		}
		if s.New.Is(workspace.File) || s.New.Is(workspace.Link) {
			s.temporary = path.Join(s.home, fmt.Sprintf("%s%s-%d", temporaryPrefix, p.ID, i))
			j.Temporary = append(j.Temporary, workspace.Text(s.temporary))
		}
	}
	return j, homes
}

func (p *plan) stage(ctx context.Context, j journal, steps []*step, homes []string) error {
	for name, mode := range j.Opened {
		if err := p.host.chmod(string(name), mode|0o700); err != nil {
			return workspace.PathError("open up", string(name), err)
		}
	}
	for _, home := range homes {
		if err := unix.Access(home, unix.W_OK); err != nil {
			return workspace.PathError("write in", home, err)
		}
	}
	var written []string
	for _, s := range steps {
		if ctx.Err() != nil {
			return errors.New("interrupted")
		} else if s.temporary == "" {
			continue
		}
		if err := p.host.in(s.temporary, func(dir int, base string) error { return p.write(s, dir, base) }); err != nil {
			return workspace.PathError("write", s.path, err)
		}
		written = append(written, s.temporary)
	}
	if err := p.host.flush(written, homes); err != nil {
		return err
	}
	// Writing may have taken a while.
	for _, s := range steps {
		if now := p.host.stat(s.path); now.Ino != s.found.Ino || !s.foundFolder() && now.Ctim != s.found.Ctim {
			return errors.New("the host changed " + s.path + " just now")
		}
	}
	return nil
}

func (p *plan) write(s *step, dir int, name string) error {
	if s.New.Is(workspace.Link) {
		if err := unix.Symlinkat(string(s.New.Target), dir, name); err != nil {
			return err
		}
		s.inheritOwner(dir, name)
		return nil
	}
	file, err := workspace.CreateFile(dir, name, 0o600)
	if err != nil {
		return err
	}
	s.inheritOwner(dir, name)
	return errors.Join(p.copyNode(file, s.change, s.New), file.Chmod(os.FileMode(s.New.Mode)), file.Close())
}

// inheritOwner gives a new file the owner of the one it replaces, as far as the
// caller may. What root adds belongs to the owner of its folder.
func (s *step) inheritOwner(dir int, name string) {
	owner := s.found
	if owner.Mode == 0 && (os.Geteuid() != 0 || unix.Fstat(dir, &owner) != nil) {
		return
	}
	if unix.Fchownat(dir, name, int(owner.Uid), int(owner.Gid), unix.AT_SYMLINK_NOFOLLOW) != nil {
		_ = unix.Fchownat(dir, name, -1, int(owner.Gid), unix.AT_SYMLINK_NOFOLLOW)
	}
}

// commit deletes as late as it can, so that a moved file is always somewhere in the tree.
func (p *plan) commit(j journal, steps []*step, homes []string) error {
	// A file and a folder cannot be renamed over one another.
	inTheWay := map[string]bool{}
	for _, s := range steps {
		inTheWay[s.path] = inTheWay[path.Dir(s.path)] && s.New == nil ||
			s.New != nil && s.found.Mode != 0 && s.foundFolder() != s.New.Is(workspace.Folder)
	}
	if err := p.removeAll(slices.DeleteFunc(slices.Clone(steps), func(s *step) bool { return !inTheWay[s.path] })); err != nil {
		return err
	}
	var phases [phaseCount][]*step
	for _, s := range steps {
		if s.New != nil || !inTheWay[s.path] {
			phases[s.phase()] = append(phases[s.phase()], s)
		}
	}
	for phase, steps := range phases {
		if err := p.commitPhase(steps, phase >= phaseDeletions, homes); err != nil {
			return err
		}
	}
	j.closeFolders(p.host)
	for _, s := range slices.Backward(steps) {
		if s.New.Is(workspace.Folder) {
			if err := p.host.chmod(s.path, s.New.Mode); err != nil {
				return workspace.PathError("set the mode of", s.path, err)
			}
		}
	}
	return nil
}

// The phases of a commit. Each is on disk before the next starts, so that wherever
// it stops, no ref or index names an object that the host lacks.
const (
	phaseFolders = iota
	phaseObjects
	phasePackIndexes // git sees a pack once it has an index
	phaseFiles
	phaseRefs
	phaseRefLists // a ref that becomes loose is in place before it leaves packed-refs, and a reftable before it is listed
	phaseHeads
	phaseDeletions
	phaseObjectDeletions
	phaseCount
)

// objectFile matches a loose object, a pack, or a folder of them, in a repository of any name.
var objectFile = lazyRegexp(`/objects/(pack(/[^/]+)?|[0-9a-f]{2}(/[0-9a-f]{38,62})?)$`)

func (s *step) phase() int {
	isObject := strings.Contains(s.path, "/objects/") && objectFile().MatchString(s.path)
	switch name := path.Base(s.path); {
	case s.New == nil && (isObject || s.removesFolder()):
		return phaseObjectDeletions // folders too, since one may hold objects
	case s.New == nil:
		return phaseDeletions
	case s.New.Is(workspace.Folder):
		return phaseFolders
	case isObject && path.Ext(name) == ".idx":
		return phasePackIndexes
	case isObject:
		return phaseObjects
	case s.repository == "":
		return phaseFiles
	case name == "packed-refs", name == "tables.list":
		return phaseRefLists
	case name == "HEAD", name == "index":
		return phaseHeads
	}
	return phaseRefs
}

func (p *plan) commitPhase(steps []*step, removes bool, homes []string) error {
	if removes {
		if err := p.removeAll(steps); err != nil {
			return err
		}
	}
	changed := map[string]bool{}
	for _, s := range steps {
		changed[path.Dir(s.path)] = true
		if removes || s.New.Is(workspace.Folder) && s.foundFolder() {
			continue
		}
		if err := p.host.in(s.path, func(dir int, base string) error { return p.put(s, dir, base) }); err != nil {
			return workspace.PathError("make", s.path, err)
		}
	}
	return p.host.flush(slices.Collect(maps.Keys(changed)), homes)
}

func (p *plan) put(s *step, dir int, name string) error {
	if s.temporary != "" {
		return p.host.in(s.temporary, func(home int, temporary string) error { return unix.Renameat(home, temporary, dir, name) })
	}
	err := unix.Mkdirat(dir, name, 0o700)
	if err == nil {
		s.inheritOwner(dir, name)
	}
	return err
}

func (p *plan) removeAll(steps []*step) error {
	for _, s := range slices.Backward(steps) {
		flags := 0
		if s.foundFolder() {
			flags = unix.AT_REMOVEDIR
		}
		if err := p.host.in(s.path, func(dir int, base string) error { return unix.Unlinkat(dir, base, flags) }); err != nil {
			return workspace.PathError("remove", s.path, err)
		}
	}
	return nil
}
