package pool

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

var eventKinds = []struct {
	mask uint32
	kind EventKind
}{
	{unix.IN_CREATE | unix.IN_MOVED_TO, Created},
	{unix.IN_MODIFY, Written},
	{unix.IN_DELETE, Removed},
	{unix.IN_MOVED_FROM, Renamed},
	{unix.IN_ATTRIB, ModeChanged},
}

// A watch follows a folder with inotify(7), which has no recursion of its own.
type watch struct {
	*job
	inotify int
	// folders are relative to the job's Path, by watch descriptor.
	folders map[int32]string
}

// watch ends only by failing, or with the watched folder.
func (j *job) watch() (err error) {
	w := &watch{job: j, folders: map[int32]string{}}
	if w.inotify, err = unix.InotifyInit1(unix.IN_CLOEXEC); errors.Is(err, unix.EMFILE) {
		return passed("the host's inotify instances are used up; stop a watcher")
	} else if err != nil {
		return err
	} else if err := w.add(".", false); err != nil {
		return err
	}
	j.send(reply{})
	for buffer := make([]byte, 64<<10); len(w.folders) > 0; {
		if err := j.out.Flush(); err != nil {
			return err
		}
		n, err := unix.Read(w.inotify, buffer)
		if err != nil && err != unix.EINTR {
			return err
		}
		for events := buffer[:max(n, 0)]; len(events) > 0; {
			field := func(index int) uint32 { return binary.NativeEndian.Uint32(events[4*index:]) } // of struct inotify_event
			end := unix.SizeofInotifyEvent + field(3)
			if err := w.handle(int32(field(0)), field(1), strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00")); err != nil {
				return err
			}
			events = events[end:]
		}
	}
	return unix.ENOENT
}

// add watches a folder and, if the watch is recursive, those beneath. In one that isNew it reports what was made before it could be watched.
func (w *watch) add(folder string, isNew bool) error {
	mask := uint32(unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK)
	for _, each := range eventKinds {
		mask |= each.mask
	}
	if folder != "." {
		mask |= unix.IN_DONT_FOLLOW
	}
	descriptor, err := unix.InotifyAddWatch(w.inotify, path.Join(w.Path, folder), mask)
	switch {
	case errors.Is(err, unix.ENOSPC), len(w.folders) >= maxWatchedFolders:
		return passed(fmt.Sprintf("there are too many folders to watch, past %d; watch one beneath", len(w.folders)))
	case err != nil && folder == ".":
		return err
	case err != nil: // it has gone, or cannot be read
		return nil
	}
	if w.folders[int32(descriptor)] = folder; !w.Recursive {
		return nil
	}
	children, _ := os.ReadDir(path.Join(w.Path, folder))
	for _, child := range children {
		name := path.Join(folder, child.Name())
		if isNew {
			w.report(name, Created)
		}
		if child.IsDir() {
			if err := w.add(name, isNew); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *watch) handle(descriptor int32, mask uint32, name string) error {
	folder, known := w.folders[descriptor]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return passed("changes came faster than they were read, and some were dropped; watch again")
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, descriptor)
	}
	if !known || name == "" { // what happens to a folder itself, its parent reports
		return nil
	}
	name = path.Join(folder, name)
	for _, each := range eventKinds {
		if mask&each.mask != 0 {
			w.report(name, each.kind)
		}
	}
	switch {
	case !w.Recursive, mask&unix.IN_ISDIR == 0:
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		return w.add(name, mask&unix.IN_CREATE != 0)
	case mask&unix.IN_MOVED_FROM != 0:
		for descriptor, folder := range w.folders {
			if strings.HasPrefix(folder+"/", name+"/") {
				_, _ = unix.InotifyRmWatch(w.inotify, uint32(descriptor))
				delete(w.folders, descriptor)
			}
		}
	}
	return nil
}

func (w *watch) report(name string, kind EventKind) {
	event := reply{Name: name, Kind: kind}
	if kind != Removed && kind != Renamed {
		event.Entry, _ = w.describe(path.Join(w.Path, name))
	}
	w.send(event)
}
