package logfile

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// maxWait is how long a full pipe, or another's lock, may hold up a run.
const maxWait = 2 * time.Second

var errStalled = errors.New("it stayed blocked for " + maxWait.String())

// keepInPlace waits out a rotation, and prevents the next.
func (l *Log) keepInPlace() error {
	for deadline := time.Now().Add(maxWait); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if err := l.lock(unix.F_RDLCK, 0); err != unix.EAGAIN {
			return err
		}
	}
	return errStalled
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

// growing reports whether the file goes on past the size in stat.
func (l *Log) growing() bool {
	// Another run may be half-way through its write. This seek waits for that.
	_, _ = unix.Seek(l.fd, 0, unix.SEEK_DATA)
	n, _ := unix.Pread(l.fd, make([]byte, 1), l.stat.Size)
	return n != 0
}
