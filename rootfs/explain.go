package rootfs

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"
)

func (e Entry) String() string {
	mode := "read-only"
	if e.Writable {
		mode = "writable"
	}
	what := [...]string{
		File:      "generated file",
		Link:      "link to " + e.Text,
		System:    "the host's, read-only",
		Device:    "device",
		Proc:      "fresh proc",
		Terminals: "fresh devpts",
		Scratch:   "scratch, writable",
		Share:     "share of " + e.Source.Path + ", " + mode,
		Pin:       "held in place, " + mode,
		Mask:      "hidden",
		Overlay:   "copy-on-write share of " + e.Source.Path,
		Copy:      "private copy of " + e.Source.Path,
	}[e.Kind]
	if e.Kind == Mask && (e.Text != "" || e.Writable) {
		what = "a filtered copy, " + mode
	}
	if e.OnDisk {
		what += ", on disk"
	}
	return fmt.Sprintf("%-28s %s", e.Path, what)
}

func (e *MountError) Unwrap() error { return e.error }

// targetError explains why an entry's mount point could not be opened. It
// returns nil for a Mask or Pin of something that the program cannot reach either.
func targetError(entry Entry, err error) error {
	switch {
	case err == unix.EACCES && (entry.Kind == Mask || entry.Kind == Pin):
		if outOfReach(entry.Path) {
			return nil
		}
		err = errors.New("a folder above it cannot be entered, so it cannot be hidden or protected; run chmod u+rX on that folder")
	case err == unix.ENOENT && entry.Kind != Pin:
		err = errors.New("it does not exist, and lies in a host folder where nothing is ever made; choose another destination with SRC:DST")
	}
	return OpMount.failed("find the mount point", entry.Path, err)
}

// outOfReach reports whether a path that we may not open lies in a folder of
// another owner's. The program has our ids and fewer rights, and cannot change that folder's mode.
func outOfReach(inside string) bool {
	dir, err := openInRoot(path.Dir(inside), 0)
	if err != nil {
		return err == unix.EACCES && inside != "/" && outOfReach(path.Dir(inside))
	}
	defer unix.Close(dir)
	var stat, stage unix.Stat_t
	return unix.Fstat(dir, &stat) == nil && unix.Stat(".", &stage) == nil && stat.Uid != stage.Uid
}
