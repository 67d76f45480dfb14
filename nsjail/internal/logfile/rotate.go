package logfile

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
)

// Full reports whether Open would try to rotate a log.
func Full(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Size() >= maxBytes
}

// keepInPlace waits out a rotation, and prevents the next.
func (l *Log) keepInPlace() error {
	for deadline := time.Now().Add(maxWait); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if err := l.lock(unix.F_RDLCK, 0); err != unix.EAGAIN {
			return err
		}
	}
	return errStalled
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
