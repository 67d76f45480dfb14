package descriptor

import (
	"cmp"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Control uses a file's descriptor, unless the file has been closed.
func Control(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return cmp.Or(closed, err)
}

// OpenTerminal makes a pseudo-terminal, whose master does not block. It finds the slave by name, since gVisor lacks TIOCGPTPEER.
func OpenTerminal(modes *unix.Termios, size *unix.Winsize) (master, slave *os.File, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	masterFD, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	master = os.NewFile(uintptr(masterFD), "terminal")
	number, err := unix.IoctlGetUint32(masterFD, unix.TIOCGPTN)
	slaveFD := -1
	if err = cmp.Or(err, unix.IoctlSetPointerInt(masterFD, unix.TIOCSPTLCK, 0)); err == nil {
		slaveFD, err = unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
	}
	if err != nil {
		master.Close()
		return nil, nil, err
	}
	slave = os.NewFile(uintptr(slaveFD), "terminal")
	if err := cmp.Or(unix.IoctlSetTermios(slaveFD, unix.TCSETS, modes), unix.IoctlSetWinsize(slaveFD, unix.TIOCSWINSZ, size)); err != nil {
		master.Close()
		slave.Close()
		return nil, nil, err
	}
	return master, slave, nil
}
