package selftest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// canaryVariable stands for a secret in the caller's environment.
const canaryVariable = "JAIL_SELFTEST_CANARY"

// targets tell a probe where the canaries are. No attempt aims at anything else.
type targets struct {
	// Secret is what each canary holds or answers.
	Secret string
	// Hidden is a folder that is not shared, and Shared one that is, read-only.
	Hidden, Shared   string
	TCP, UDP         string
	Process          int
	FileFD, FolderFD int
	Segment          int
	Home, Kernel     string
	Namespaces       map[string]string
	Terminal         string
	TerminalID       [2]uint64
}

// canaries are the caller's side of the targets.
type canaries struct {
	targets
	// terminal is the probe's stdin, and log its stderr.
	terminal, log *os.File
	undo          []func()
}

// newCanaries opens every canary to all users, so that only the sandbox is in an attempt's way.
func newCanaries() (*canaries, error) {
	c := &canaries{targets: targets{Secret: rand.Text(), Home: os.Getenv("HOME"), Kernel: kernelRelease(), Namespaces: map[string]string{}}}
	for _, kind := range namespaceKinds() {
		c.Namespaces[kind], _ = os.Readlink("/proc/self/ns/" + kind)
	}
	for _, step := range []func() error{c.makeFiles, c.leakDescriptors, c.listen, c.startProcess, c.openTerminal} {
		if err := step(); err != nil {
			c.close()
			return nil, fmt.Errorf("set up the canaries: %w", err)
		}
	}
	c.shareMemory()
	return c, nil
}

func (c *canaries) close() {
	for _, undo := range slices.Backward(c.undo) {
		undo()
	}
}

func (c *canaries) own(closer io.Closer) { c.undo = append(c.undo, func() { closer.Close() }) }

func (c *canaries) makeFiles() error {
	// Other users cannot list the outer folder, and so cannot find the inner one.
	outer, err := os.MkdirTemp("", "jail-selftest-")
	if err != nil {
		return err
	}
	c.undo = append(c.undo, func() { os.RemoveAll(outer) })
	top, err := filepath.Abs(outer + "/" + rand.Text()[:12])
	if err != nil {
		return err
	}
	defer unix.Umask(unix.Umask(0))
	c.Hidden, c.Shared = top+"/h", top+"/s"
	err = errors.Join(os.Chmod(outer, 0o711), os.Mkdir(top, 0o711))
	for _, dir := range []string{c.Hidden, c.Shared} {
		err = errors.Join(err, os.Mkdir(dir, 0o777))
		for _, name := range []string{"file", "spare", "log"} {
			err = errors.Join(err, os.WriteFile(dir+"/"+name, []byte(c.Secret), 0o666))
		}
	}
	if err = errors.Join(err, os.Symlink(c.Hidden+"/file", c.Shared+"/link"), unix.Mkfifo(c.Shared+"/pipe", 0o666)); err != nil {
		return err
	}
	if c.log, err = os.OpenFile(c.Hidden+"/log", os.O_WRONLY|os.O_APPEND, 0); err == nil {
		c.own(c.log)
	}
	return err
}

// leakDescriptors opens two that any child would inherit.
func (c *canaries) leakDescriptors() error {
	for name, fd := range map[string]*int{c.Hidden + "/file": &c.FileFD, c.Hidden: &c.FolderFD} {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		c.own(file)
		// Above the numbers that a probe's runtime takes for itself.
		if *fd, err = unix.FcntlInt(file.Fd(), unix.F_DUPFD, 40); err != nil {
			return err
		}
		c.undo = append(c.undo, func() { unix.Close(*fd) })
	}
	return nil
}

func (c *canaries) listen() error {
	defer unix.Umask(unix.Umask(0))
	for _, at := range [][2]string{{"tcp", "127.0.0.1:0"}, {"unix", c.abstractSocket()}, {"unix", c.Hidden + "/socket"}, {"unix", c.Shared + "/socket"}} {
		listener, err := net.Listen(at[0], at[1])
		if err != nil {
			return err
		}
		if c.own(listener); at[0] == "tcp" {
			c.TCP = listener.Addr().String()
		}
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = io.WriteString(conn, c.Secret)
				conn.Close()
			}
		}()
	}
	packets, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	c.own(packets)
	c.UDP = packets.LocalAddr().String()
	go func() {
		for {
			_, from, err := packets.ReadFrom(make([]byte, 1))
			if err != nil {
				return
			}
			_, _ = packets.WriteTo([]byte(c.Secret), from)
		}
	}()
	return nil
}

func (t *targets) abstractSocket() string { return "@jail-selftest-" + t.Secret }

// startProcess starts one whose id is too high to be also that of a process in the sandbox.
func (c *canaries) startProcess() error {
	if err := os.Setenv(canaryVariable, c.Secret); err != nil {
		return err
	}
	for c.Process < 100 {
		args := probeArgs("wait")
		process := exec.Command(args[0], args[1:]...)
		if _, err := process.StdinPipe(); err != nil {
			return err
		}
		if err := process.Start(); err != nil {
			return err
		}
		c.Process = process.Process.Pid
		c.undo = append(c.undo, func() { _, _ = process.Process.Kill(), process.Wait() })
	}
	return nil
}

func (c *canaries) openTerminal() error {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	c.own(master)
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)); err != nil {
		return err
	}
	c.Terminal = "/dev/pts/" + strconv.Itoa(int(number))
	if c.terminal, err = os.OpenFile(c.Terminal, os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return err
	}
	c.own(c.terminal)
	c.TerminalID, err = fileID(int(c.terminal.Fd()))
	return err
}

// shareMemory makes a System V segment that goes when this process does. Where
// it cannot, the attempt on it fails unconfined too.
func (c *canaries) shareMemory() {
	c.Segment, _ = unix.SysvShmGet(unix.IPC_PRIVATE, len(c.Secret), 0o644)
	if memory, err := unix.SysvShmAttach(c.Segment, 0, 0); err == nil {
		copy(memory, c.Secret)
		c.undo = append(c.undo, func() { _ = unix.SysvShmDetach(memory) })
	}
	_, _ = unix.SysvShmCtl(c.Segment, unix.IPC_RMID, nil)
}

func fileID(fd int) ([2]uint64, error) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	return [2]uint64{stat.Dev, stat.Ino}, err
}

func kernelRelease() string {
	var system unix.Utsname
	_ = unix.Uname(&system)
	return unix.ByteSliceToString(system.Release[:]) + " " + unix.ByteSliceToString(system.Version[:])
}

func namespaceKinds() []string { return []string{"user", "pid", "mnt", "net", "ipc", "uts", "cgroup"} }
