package logfile

import (
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Parts lists the names of a log's files, newest first.
func Parts(name string) []string {
	parts := []string{name}
	for n := 1; n <= olderParts; n++ {
		parts = append(parts, name+"."+strconv.Itoa(n))
	}
	return parts
}

// Full reports whether Open would try to rotate a log.
func Full(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Size() >= maxBytes
}

// keepInPlace waits out a rotation, and prevents the next.
func (l *Log) keepInPlace() error {
	for deadline := time.Now().Add(maxWait); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if err := l.lock(unix.F_OFD_SETLK, unix.F_RDLCK, 0); err != unix.EAGAIN {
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
	parts := Parts(name)
	for n := olderParts; n > 1; n-- {
		_ = os.Rename(parts[n-1], parts[n]) // it may not exist yet
	}
	if os.Rename(old, parts[1]) == nil {
		_ = os.Rename(fresh.Name(), name)
	}
}

// awaitSpace waits for the reader of a pipe or terminal that is full.
func (l *Log) awaitSpace(deadline time.Time) error {
	left := time.Until(deadline)
	if left <= 0 {
		return errStalled
	}
	_, err := unix.Poll([]unix.PollFd{{Fd: int32(l.fd), Events: unix.POLLOUT}}, int(left.Milliseconds())+1)
	return err
}
