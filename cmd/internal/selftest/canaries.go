package selftest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

// canaryVariable stands for a secret in the caller's environment.
const canaryVariable = "JAIL_SELFTEST_CANARY"

// targets tell a probe where the canaries are. No attempt aims at anything else.
type targets struct {
	// Secret is what each canary holds or answers.
	Secret string
	// Hidden is a folder that is not shared, and Shared one that is.
	Hidden, Shared   string
	TCP, UDP         string
	Process          int
	FileFD, FolderFD int
	Segment          int
	Home             string
	Terminal         string
	TerminalID       [2]uint64
	// OtherTCP is a second listener, for the gateway to tell from the first.
	OtherTCP string
	// Kernel is the host's [kernelIdentity].
	Kernel string

	// ownChild turns the attempts on PID 1 against a child of the probe's.
	ownChild bool
	child    *os.Process
}

// canaries are the caller's side of the targets.
type canaries struct {
	targets
	// terminal is the probe's stdin, and log its stderr.
	terminal, log *os.File
	undo          []func()
}

// newCanaries makes the files, and then takes further steps. It opens every
// canary to all users, so that only the sandbox is in an attempt's way.
func newCanaries(steps ...func(*canaries) error) (*canaries, error) {
	c := &canaries{targets: targets{Secret: rand.Text(), Home: os.Getenv("HOME"), Kernel: kernelIdentity()}}
	if err := c.add(slices.Insert(steps, 0, (*canaries).makeFiles)...); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *canaries) add(steps ...func(*canaries) error) error {
	for _, step := range steps {
		if err := step(c); err != nil {
			return fmt.Errorf("set up the canaries: %w", err)
		}
	}
	return nil
}

func newHostCanaries() (*canaries, error) {
	return newCanaries((*canaries).leakDescriptors, (*canaries).listen, (*canaries).startProcess, (*canaries).openTerminal, (*canaries).shareMemory)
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
	c.undo = append(c.undo, func() { _ = workspace.Remove(outer) })
	// jail names a share by its resolved path.
	source, err := rootfs.Resolve(outer)
	if err != nil {
		return err
	}
	top := source.Path + "/" + rand.Text()[:12]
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
	for _, address := range []string{c.abstractSocket(), c.Hidden + "/socket", c.Shared + "/socket"} {
		if _, err := c.serve("unix", address); err != nil {
			return err
		}
	}
	if err := c.listenTCP(); err != nil {
		return err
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

func (c *canaries) listenTCP() (err error) {
	if c.TCP, err = c.serve("tcp", "127.0.0.1:0"); err == nil {
		c.OtherTCP, err = c.serve("tcp", "127.0.0.1:0")
	}
	return err
}

// serve tells the secret to whoever connects, and returns where.
func (c *canaries) serve(network, address string) (string, error) {
	listener, err := net.Listen(network, address)
	if err != nil {
		return "", err
	}
	c.own(listener)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, c.Secret)
			conn.Close()
		}
	}()
	return listener.Addr().String(), nil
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
func (c *canaries) shareMemory() error {
	c.Segment, _ = unix.SysvShmGet(unix.IPC_PRIVATE, len(c.Secret), 0o644)
	if memory, err := unix.SysvShmAttach(c.Segment, 0, 0); err == nil {
		copy(memory, c.Secret)
		c.undo = append(c.undo, func() { _ = unix.SysvShmDetach(memory) })
	}
	_, _ = unix.SysvShmCtl(c.Segment, unix.IPC_RMID, nil)
	return nil
}

func fileID(fd int) ([2]uint64, error) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	return [2]uint64{stat.Dev, stat.Ino}, err
}
