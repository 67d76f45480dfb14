package terminal

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A shell is an interactive dash or bash on a real terminal, typed at as a person would.
type shell struct {
	t             *testing.T
	c             *harness.Caller
	master, slave *os.File

	mutex  sync.Mutex
	screen []byte
	seen   int
}

const prompt = "host> "

// startShell runs dash, which unlike bash never repairs the terminal's modes itself.
func startShell(t *testing.T, c *harness.Caller) *shell {
	t.Helper()
	harness.Need(t, "dash")
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	c.Check(err)
	raw, err := master.SyscallConn()
	c.Check(err)
	var number uint32
	c.Check(raw.Control(func(fd uintptr) {
		c.Check(unix.IoctlSetPointerInt(int(fd), unix.TIOCSPTLCK, 0))
		number, err = unix.IoctlGetUint32(int(fd), unix.TIOCGPTN)
		c.Check(err)
	}))
	slave, err := os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	c.Check(err)
	s := &shell{t: t, c: c, master: master, slave: slave}
	s.resize(24, 200)

	c.Setenv("PS1", prompt)
	cmd := c.Command("dash", "-i")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty, cmd.SysProcAttr.Setpgid = true, true, false
	cmd.Start()
	t.Cleanup(func() {
		master.Close()
		slave.Close()
	})
	go func() {
		buffer := make([]byte, 4096)
		for {
			n, err := master.Read(buffer)
			if err != nil {
				return
			}
			s.mutex.Lock()
			s.screen = append(s.screen, buffer[:n]...)
			s.mutex.Unlock()
		}
	}()
	s.expect(prompt)
	return s
}

func (s *shell) send(keys string) {
	_, err := s.master.WriteString(keys)
	s.c.Check(err)
}

// expect waits for text to appear after the last text expected, and returns what came before it.
func (s *shell) expect(text string) string {
	s.t.Helper()
	for deadline := time.Now().Add(harness.Patience()); ; time.Sleep(5 * time.Millisecond) {
		s.mutex.Lock()
		before, _, found := bytes.Cut(s.screen[s.seen:], []byte(text))
		screen := string(s.screen)
		s.mutex.Unlock()
		if found {
			s.seen += len(before) + len(text)
			return string(before)
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("never saw %q; the screen is:\n%s", text, strings.ReplaceAll(screen, "\r", ""))
		}
	}
}

func (s *shell) resize(rows, columns uint16) {
	s.c.Check(unix.IoctlSetWinsize(int(s.slave.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
}

func (s *shell) modes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(s.slave.Fd()), unix.TCGETS)
	s.c.Check(err)
	return *modes
}

func (s *shell) awaitModes(want unix.Termios) {
	s.t.Helper()
	harness.Eventually(s.t, "the terminal has its modes back", func() bool { return s.modes() == want })
}

func (s *shell) wantStatus(code int) {
	s.t.Helper()
	s.expect(prompt)
	s.send("echo status=$?.\n")
	s.expect("status=" + strconv.Itoa(code) + ".")
	s.expect(prompt)
}
