package logfile

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
)

const (
	maxBytes = 8 << 20
	// rotated begins a file that has an older part. Readers follow only that,
	// so a part that was planted beside the log is never believed.
	rotated = `{"schema":1,"event":"rotated"}` + "\n"
)

// Full reports whether Open would try to rotate a log.
func Full(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Size() >= maxBytes
}

// settle rotates the open log if it is full, and with stay keeps it in place. It opens
// the name again whenever that may lead to another file. If it fails, the log is closed.
func (l *Log) settle(stay bool) error {
	for tries := 3; l.regular(); tries-- {
		if tries > 0 && l.stat.Size >= maxBytes && l.lock(unix.F_WRLCK, 0) == nil {
			if l.current() {
				l.rotate()
			}
		} else if !stay {
			break
		} else if err := l.keepInPlace(); errors.Is(err, errStalled) {
			l.Close()
			return &os.PathError{Op: "lock", Path: l.name, Err: err}
		} else if err != nil || l.current() || tries < 0 {
			break
		}
		l.Close()
		if err := l.open(); err != nil {
			return err
		}
	}
	return nil
}

// current reports whether the log's name still leads to the open file.
func (l *Log) current() bool {
	var named unix.Stat_t
	return unix.Stat(l.name, &named) == nil && named.Dev == l.stat.Dev && named.Ino == l.stat.Ino
}

// rotate never leaves the name free, so no parallel run can start a file of
// its own. If it fails, the log just grows.
func (l *Log) rotate() {
	name, err := filepath.EvalSymlinks(l.name)
	if err != nil {
		return
	}
	fresh, err := os.CreateTemp(filepath.Dir(name), ".rotating-")
	if err != nil {
		return
	}
	defer fresh.Close()
	defer os.Remove(fresh.Name())
	old := fresh.Name() + ".old"
	if _, err := fresh.WriteString(rotated); err != nil || os.Link(name, old) != nil {
		return
	}
	defer os.Remove(old)
	parts := state.LogParts(name)
	for n := len(parts) - 1; n > 1; n-- {
		_ = os.Rename(parts[n-1], parts[n]) // it may not exist yet
	}
	if os.Rename(old, parts[1]) == nil {
		_ = os.Rename(fresh.Name(), name)
	}
}

// appendToPresent writes to whichever file has the log's name now.
func (l *Log) appendToPresent(lines []byte) error {
	present, err := Open(l.name, l.id, false)
	if err != nil {
		return err
	}
	defer present.Close()
	return present.Append(lines)
}
