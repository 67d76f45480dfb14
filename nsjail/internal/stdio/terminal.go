package stdio

import (
	"bytes"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/descriptor"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

// A terminal joins the caller's terminal to one of the program's own.
//
// If the program has the terminal to itself, the caller's is made raw and the
// inner one does all the work: echo, line editing, Ctrl-C. In a pipeline other
// programs need the caller's as it is, so the inner one only passes lines on.
type terminal struct {
	streams *Streams
	wanted  *wire.Terminal
	screen  *hostStream
	keys    *hostStream // nil unless stdin is the terminal
	master  *os.File
	typing  *waker
	// interrupted says that Ctrl-C was typed, at a terminal that controls us.
	interrupted bool

	mutex sync.Mutex
	raw   bool
}

// planTerminal asks for a terminal like the caller's, which one of hosts is.
func (s *Streams) planTerminal(hosts [3]*hostStream) {
	t := &terminal{streams: s, wanted: new(wire.Terminal)}
	for _, fd := range []int{1, 2, 0} {
		if !hosts[fd].is(unix.S_IFCHR) {
			continue
		}
		if modes, err := unix.IoctlGetTermios(hosts[fd].fd, unix.TCGETS); err == nil && t.screen == nil {
			t.screen, t.wanted.Modes = hosts[fd], *modes
		}
		t.wanted.Serves[fd] = t.screen != nil && sameTerminal(t.screen, hosts[fd])
	}
	if t.screen == nil {
		return // it has hung up since
	}
	if size, err := unix.IoctlGetWinsize(t.screen.fd, unix.TIOCGWINSZ); err == nil {
		t.wanted.Size = *size
	}
	if t.wanted.Serves[0] {
		t.keys = hosts[0]
	}
	piped := func(h *hostStream) bool { return h == nil || h.is(unix.S_IFIFO) || h.is(unix.S_IFSOCK) }
	if t.keys != nil && !piped(hosts[1]) && !piped(hosts[2]) && t.inForeground() {
		t.wanted.Outer, t.wanted.Raw = t.keys.file, rawModes(t.wanted.Modes)
	} else {
		// Leave alone what the caller's terminal has already echoed and edited.
		t.wanted.Modes = rawModes(t.wanted.Modes)
		t.wanted.Modes.Lflag |= unix.ICANON // which is how end of file gets through
	}
	s.terminal, s.Child.Terminal = t, t.wanted
}

// sameTerminal also sees through /dev/tty.
func sameTerminal(a, b *hostStream) bool {
	first, err1 := unix.IoctlGetUint32(a.fd, unix.TIOCGDEV)
	second, err2 := unix.IoctlGetUint32(b.fd, unix.TIOCGDEV)
	return err1 == nil && err2 == nil && first == second
}

func rawModes(modes unix.Termios) unix.Termios {
	modes.Iflag &^= unix.IGNBRK | unix.BRKINT | unix.PARMRK | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	modes.Oflag &^= unix.OPOST
	modes.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	modes.Cc[unix.VMIN], modes.Cc[unix.VTIME] = 1, 0
	return modes
}

// inForeground is also true of a terminal that does not control us.
func (t *terminal) inForeground() bool {
	group, err := unix.IoctlGetUint32(t.screen.fd, unix.TIOCGPGRP)
	return err != nil || int(group) == unix.Getpgrp()
}

// start begins passing keys on, and returns the program's side to read from.
func (t *terminal) start(master *os.File) *os.File {
	t.master, _ = descriptor.Pollable(master)
	t.claim()
	if t.keys != nil {
		t.typing, _ = goUntilStopped(t.passKeys)
	}
	return t.master
}

// claim makes the caller's terminal raw if it should be, and reports whether
// what is typed now is for the program.
func (t *terminal) claim() bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.keys == nil || !t.inForeground() {
		return false
	}
	if t.wanted.Outer == nil {
		// A pager further down the pipeline shows that it wants the keys by leaving line mode.
		modes, err := unix.IoctlGetTermios(t.keys.fd, unix.TCGETS)
		return err != nil || modes.Lflag&unix.ICANON != 0
	}
	// One that is raw already may be another jail's, and that one must have the last word.
	if !t.raw && t.wanted.Modes != t.wanted.Raw {
		t.passTypedAhead()
		t.raw = unix.IoctlSetTermios(t.keys.fd, unix.TCSETS, &t.wanted.Raw) == nil
	}
	return true
}

// passTypedAhead passes on whole lines while they are still lines: in raw mode
// a waiting Ctrl-D would read as a NUL.
func (t *terminal) passTypedAhead() {
	buffer := make([]byte, 4096)
	for t.wanted.Modes.Lflag&unix.ICANON != 0 && descriptor.Ready(t.keys.fd, unix.POLLIN) == unix.POLLIN && t.passOnce(buffer) {
		continue
	}
}

func (t *terminal) passKeys(stop *waker) {
	// A shell's fg sends a running job no signal, so look this often whether the terminal has become ours.
	const foregroundPollMS = 100
	buffer := make([]byte, 4096)
	for {
		keys := -1
		if t.claim() {
			keys = t.keys.fd
		}
		has, ok := stop.await(keys, unix.POLLIN, foregroundPollMS)
		if !ok {
			return
		}
		if has&^unix.POLLIN != 0 {
			t.streams.process.Signal(unix.SIGHUP, wire.Group)
			return
		}
		if has != 0 && t.claim() && descriptor.Ready(keys, unix.POLLIN) != 0 && !t.passOnce(buffer) {
			return
		}
	}
}

func (t *terminal) passOnce(buffer []byte) bool {
	n, err := unix.Read(t.keys.fd, buffer)
	if err != nil {
		return err == unix.EINTR || err == unix.EAGAIN
	}
	if n == 0 {
		buffer[0], n = t.wanted.Modes.Cc[unix.VEOF], 1
	}
	if bytes.IndexByte(buffer[:n], t.wanted.Modes.Cc[unix.VSUSP]) >= 0 {
		t.streams.stopWanted.Store(true)
	}
	t.interrupted = t.interrupted || bytes.IndexByte(buffer[:n], t.wanted.Modes.Cc[unix.VINTR]) >= 0
	_, err = t.master.Write(buffer[:n])
	return err == nil
}

func (t *terminal) resize() {
	if t == nil {
		return
	}
	size, err := unix.IoctlGetWinsize(t.screen.fd, unix.TIOCGWINSZ)
	if raw, rawErr := t.master.SyscallConn(); err == nil && rawErr == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, size) })
	}
}

func (t *terminal) stopInput() {
	if t.typing != nil {
		_ = t.master.SetWriteDeadline(longAgo)
		t.typing.stop()
		group, err := unix.IoctlGetUint32(t.screen.fd, unix.TIOCGPGRP)
		t.interrupted = t.interrupted && err == nil && int(group) == unix.Getpgrp()
	}
}

// whileRestored gives the caller's terminal its modes back, with drain once it has sent all its output. t may be nil.
func (t *terminal) whileRestored(drain bool, do func()) {
	request := uint(unix.TCSETS)
	if drain {
		request = unix.TCSETSW
	}
	if t != nil {
		t.mutex.Lock()
		defer t.mutex.Unlock()
		if t.raw && t.inForeground() {
			_ = unix.IoctlSetTermios(t.keys.fd, request, &t.wanted.Modes)
		}
		t.raw = false
	}
	do()
}

// Signal passes on a signal that the caller got.
func (s *Streams) Signal(number unix.Signal) {
	switch number {
	case unix.SIGWINCH: // the program's own terminal sends it, once that has the new size
		s.terminal.resize()
		return
	case unix.SIGTSTP:
		s.stopWanted.Store(true)
	}
	s.process.Signal(number, wire.TargetOf(number))
}

// ProgramStopped stops the caller's job along with the program, if that is
// what the user asked for. A program cannot stop its caller by stopping itself.
func (s *Streams) ProgramStopped() {
	t := s.terminal
	if !s.stopWanted.Swap(false) {
		if t != nil && t.wanted.Outer != nil {
			s.process.Signal(unix.SIGCONT, wire.Group) // nobody could reach it to do so
		}
		return
	}
	// Nothing may run on while the supervisor cannot watch it.
	s.process.Signal(unix.SIGSTOP, wire.Everyone)
	t.whileRestored(true, func() { stopSelf(t != nil && t.wanted.Outer != nil) })
	t.resize()
	s.process.Signal(unix.SIGCONT, wire.Everyone)
}

// stopSelf returns once this process is continued. It uses SIGTSTP, which the
// kernel discards where no shell could continue us. With wholeJob it stops our
// process group, as the terminal would have if it were not raw.
func stopSelf(wholeJob bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer script.SwapAction(unix.SIGTSTP, script.SwapAction(unix.SIGTSTP, &script.Ignore))
	if wholeJob {
		_ = unix.Kill(0, unix.SIGTSTP)
	}
	script.SwapAction(unix.SIGTSTP, &script.Sigaction{})
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGTSTP)
}
