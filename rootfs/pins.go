package rootfs

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/script"
)

// pinBeneath mounts the Writable pins of the share at an index, and then covers
// them with a second mount of the share.
//
// Linux refuses to rename or remove a name that is a mount point anywhere in
// the namespace, covered or not (is_local_mountpoint in fs/namei.c). So the
// pins still work, but the program sees one mount, and rename(2) into or out of
// a pinned folder does not fail with EXDEV.
func (b *builder) pinBeneath(index int) {
	share, later := &b.Entries[index], b.Entries[index+1:]
	inner := slices.DeleteFunc(slices.Clone(later), func(entry Entry) bool { return entry.Kind == Pin || entry.Kind == Mask })
	var pins []*Entry
	for i, entry := range later {
		if entry.Kind == Pin && entry.Writable && Within(entry.Path, share.Path) && MountAt(inner, entry.Path) == nil {
			pins = append(pins, &later[i])
		}
	}
	if len(pins) == 0 {
		return
	}
	first := b.trees[&share.Source]
	second := b.cloneTree(first, "", share.Path)
	for _, pin := range pins {
		b.attach(pin)
	}
	b.s.Call(OpMount.failed("mount", share.Path), unix.SYS_MOVE_MOUNT, second, "", first, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	b.s.Close(second)
}

// targetError explains why an entry's mount point could not be opened.
func targetError(entry *Entry, err error) error {
	switch {
	case err == unix.EACCES && (entry.Kind == Mask || entry.Kind == Pin):
		err = errors.New("a folder above it cannot be entered, so it cannot be hidden or protected; run chmod u+rX on that folder")
	case err == unix.ENOENT && entry.Kind != Pin:
		err = errors.New("it does not exist, and lies in a host folder where nothing is ever made; choose another destination with SRC:DST")
	}
	return OpMount.failed("find the mount point", entry.Path)(err)
}

// coverError explains why an entry could not be put on its mount point.
func coverError(entry *Entry, err error) error {
	if err == unix.EINVAL || err == unix.ENOTDIR {
		err = errors.New("a file cannot cover a folder, nor a folder a file; choose another destination with SRC:DST")
	}
	return OpMount.failed("mount", entry.Path)(err)
}

// jumpIfOutOfReach goes to a label if a path that we may not open lies in a folder of another
// owner's. The program has our ids and fewer rights, and cannot change that folder's mode.
//
// The steps are added once and shared, since a plan may have thousands of masks.
func (b *builder) jumpIfOutOfReach(inside string, to script.Label) {
	s, otherwise := b.s, b.s.Label()
	if b.reach == nil {
		b.reach = &reachCheck{path: s.Var(), end: s.Var(), ifOut: s.Var(), otherwise: s.Var()}
		b.reach.start = s.Aside(b.addReachCheck)
	}
	text := s.Data(inside)
	s.Set(b.reach.path, text)
	s.Set(b.reach.end, text+script.Addr(len(inside)))
	s.Set(b.reach.ifOut, script.Addr(to))
	s.Set(b.reach.otherwise, script.Addr(otherwise))
	s.Goto(b.reach.start)
	s.Mark(otherwise)
}

// A reachCheck has the arguments of those shared steps: a path, its end, and the two labels.
type reachCheck struct {
	start                       script.Label
	path, end, ifOut, otherwise script.Word
}

// addReachCheck cuts the path at one slash after another, until it names a folder that can be opened.
func (b *builder) addReachCheck() {
	s, check, difference := b.s, b.reach, b.s.Var()
	otherwise := s.Aside(func() { s.GotoAt(check.otherwise) })
	shorten := s.Here()
	s.Add(check.end, -1)
	s.Compute(difference, check.path, -1, check.end)
	s.Jump(difference.Is(0), otherwise) // the root is our own
	last := s.Load(check.end, 0)
	s.Jump(last.And(0xff).IsNot('/'), shorten)
	s.Store(check.end, last.And(^uintptr(0xff)))
	dir := b.openInRoot(check.path, 0)
	s.Jump(dir.FailedWith(unix.EACCES), shorten)
	found := s.Try(unix.SYS_FSTAT, dir, b.stat)
	s.Close(dir)
	s.Jump(found.Failed(), otherwise)
	owner := b.stat.Word(script.StatOwner).And(1<<32 - 1)
	s.Set(difference, owner)
	s.Jump(s.Try(unix.SYS_FSTAT, b.stage, b.stat).Failed(), otherwise)
	s.Compute(difference, owner, -1, difference)
	s.Jump(difference.Is(0), otherwise)
	s.GotoAt(check.ifOut)
}
