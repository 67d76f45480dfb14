// Package logfile appends to the audit log, which many runs share.
//
// A record is one O_APPEND write. Locks on the open file, which the kernel
// drops when their holder dies, say the rest: a run locks the byte that its ID
// names for as long as it lasts, and byte 0 is write-locked to rotate the file
// and read-locked to keep it in place.
package logfile

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
)

// A Log is one run's hold on the file.
type Log struct {
	name, id string
	fd       int
	stat     unix.Stat_t
}

// Open opens or creates a log for the run id, and rotates it if it is full.
// With stay, no run rotates it until Close.
func Open(name, id string, stay bool) (*Log, error) {
	l := &Log{name: name, id: id}
	err := l.open()
	if err == nil && (stay || l.stat.Size >= maxBytes) {
		err = l.settle(stay)
	}
	if err != nil {
		return nil, err
	}
	if l.regular() {
		// Without locks the run only looks lost until it ends.
		_ = l.lock(unix.F_WRLCK, state.LogLockOffset(id))
	}
	return l, nil
}

func (l *Log) open() (err error) {
	// A pipe is opened only for writing, so that one with no reader is an error.
	mode := unix.O_RDWR
	if unix.Stat(l.name, &l.stat) == nil && !l.regular() {
		mode = unix.O_WRONLY | unix.O_NONBLOCK
	}
	if l.fd, err = unix.Open(l.name, mode|unix.O_APPEND|unix.O_CREAT|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600); err != nil {
		return &os.PathError{Op: "open", Path: l.name, Err: err}
	}
	if unix.Fstat(l.fd, &l.stat) != nil || !l.regular() {
		_ = unix.SetNonblock(l.fd, true) // it may have been replaced since the Stat
	}
	return nil
}

func (l *Log) regular() bool { return l.stat.Mode&unix.S_IFMT == unix.S_IFREG }

func (l *Log) lock(kind int16, offset int64) error {
	for {
		if err := unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: offset, Len: 1}); err != unix.EINTR {
			return err
		}
	}
}

// Append writes lines, on a line of their own even if the last record was torn.
func (l *Log) Append(lines []byte) error {
	if l.torn() {
		lines = append([]byte("\n"), lines...)
	}
	for deadline := time.Now().Add(maxWait); len(lines) > 0; {
		n, err := unix.Write(l.fd, lines)
		if err == unix.EAGAIN {
			err = l.awaitSpace(deadline)
		}
		if err != nil && err != unix.EINTR {
			return &os.PathError{Op: "write", Path: l.name, Err: err}
		}
		lines = lines[max(n, 0):]
	}
	return nil
}

func (l *Log) torn() bool {
	var last [1]byte
	if unix.Fstat(l.fd, &l.stat) != nil || !l.regular() || l.stat.Size == 0 {
		return false
	}
	if n, _ := unix.Pread(l.fd, last[:], l.stat.Size-1); n != 1 || last[0] == '\n' {
		return false
	}
	return !l.growing()
}

// Finish appends a run's end to the file that has its start. If that file has
// been deleted meanwhile, both go to the present one.
func (l *Log) Finish(start, end []byte) error {
	if unix.Fstat(l.fd, &l.stat) != nil || !l.regular() || l.stat.Nlink > 0 {
		return l.Append(end)
	}
	return l.appendToPresent(append(start, end...))
}

// Close ends the run's locks.
func (l *Log) Close() {
	// A child that is yet to execute shares the open file, and so would keep them.
	_ = unix.FcntlFlock(uintptr(l.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	unix.Close(l.fd)
}
