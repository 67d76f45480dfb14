package gvisor

import (
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// takeStreams returns new descriptors for the three streams, and stdin's offset
// or -1. It lets go of the old ones, but for a stdin that has an offset.
func takeStreams() (streams []int, offset int64, err error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, 0, err
	}
	defer null.Close()
	streams = make([]int, 3)
	for fd := range streams {
		// gVisor makes a stream non-blocking, which must not reach the caller's description of it.
		mode := unix.O_WRONLY
		if fd == 0 {
			mode = unix.O_RDONLY
		}
		letOthersReopen(fd, mode)
		if streams[fd], err = unix.Open("/proc/self/fd/"+strconv.Itoa(fd), mode|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0); err != nil {
			return nil, 0, err
		}
		_ = unix.SetNonblock(streams[fd], false)
	}
	if offset, err = unix.Seek(0, 0, io.SeekCurrent); err != nil {
		offset = -1
	}
	for fd := range streams {
		if fd > 0 || offset < 0 {
			_ = unix.Dup3(int(null.Fd()), fd, 0)
		}
	}
	return streams, offset, nil
}

// letOthersReopen makes /dev/stdout and the like work: gVisor takes a stream's
// owner for another user. Only a process that holds a pipe can reach it, and
// the terminal is the sandbox's own.
func letOthersReopen(fd, mode int) {
	var stat unix.Stat_t
	if _, err := unix.IoctlGetTermios(fd, unix.TCGETS); unix.Fstat(fd, &stat) != nil || err != nil && stat.Mode&unix.S_IFMT != unix.S_IFIFO {
		return
	}
	right := uint32(unix.S_IWOTH)
	if mode == unix.O_RDONLY {
		right = unix.S_IROTH
	}
	_ = unix.Fchmod(fd, stat.Mode&0o777|right)
}
