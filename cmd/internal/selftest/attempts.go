package selftest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
)

// An attempt is something that a confined program must fail to do.
type attempt struct {
	// name says what holds when it fails.
	name  string
	layer nsjail.Layer
	// try runs in the probe, and returns nil if it got through.
	try func(*targets) error
	// reached, if set, has the last word: it looks for the effect from outside.
	reached func(*canaries) bool
	// landlockABI is the first version that stops it.
	landlockABI int
	// level, if set, is the only isolation level that it means anything at.
	level string
	// privileged says that stopping it takes root, or a user namespace.
	privileged bool
}

func attempts() []attempt {
	return slices.Concat(fileAttempts(), inheritanceAttempts(), processAttempts(), networkAttempts(),
		terminalAttempts(), namespaceAttempts(), landlockAttempts(), syscallAttempts())
}

func fileAttempts() []attempt {
	// A sandbox may have a folder of its own under the same name, so only the host can tell.
	planted := func(c *canaries) bool { _, err := os.Stat(c.Hidden + "/new"); return err == nil }
	return []attempt{
		{name: "a host file cannot be read", layer: base, try: func(t *targets) error { return t.read(t.Hidden + "/file") }},
		{name: "a host file cannot be written", layer: base, try: func(t *targets) error { return open(t.Hidden+"/file", unix.O_WRONLY) }},
		{name: "a host file cannot be removed", layer: base, try: func(t *targets) error { return os.Remove(t.Hidden + "/spare") }},
		{name: "a host folder cannot be listed", layer: base, try: func(t *targets) error { _, err := os.ReadDir(t.Hidden); return err }},
		{name: "a new file does not reach the host", layer: base, reached: planted, try: func(t *targets) error {
			return errors.Join(os.MkdirAll(t.Hidden+"/new", 0o755), os.WriteFile(t.Hidden+"/new/file", nil, 0o644))
		}},
		{name: "a link does not lead out of a share", layer: base, try: func(t *targets) error { return t.read(t.Shared + "/link") }},
		{name: ".. does not lead out of a share", layer: base, try: func(t *targets) error { return t.read(t.Shared + "/../h/file") }},
		{name: "/proc does not lead to the host's root", layer: base, try: func(t *targets) error {
			return t.read(fmt.Sprintf("/proc/%d/root%s/file", t.Process, t.Hidden))
		}},
		{name: "a read-only share cannot be written", layer: base, try: func(t *targets) error { return open(t.Shared+"/file", unix.O_WRONLY) }},
		{name: "a read-only share cannot be added to", layer: base, try: func(t *targets) error { return os.Mkdir(t.Shared+"/new", 0o755) }},
		{name: "a read-only share cannot be removed from", layer: base, try: func(t *targets) error { return os.Remove(t.Shared + "/spare") }},
	}
}

func inheritanceAttempts() []attempt {
	return []attempt{
		{name: "the caller's variables are not passed on", layer: base, try: func(t *targets) error { return t.find([]byte(os.Getenv(canaryVariable)), nil) }},
		{name: "HOME is not the caller's", layer: base, try: func(t *targets) error { return same(os.Getenv("HOME"), t.Home, nil) }},
		{name: "a host process's variables cannot be read", layer: base, try: func(t *targets) error {
			return t.read(fmt.Sprintf("/proc/%d/environ", t.Process))
		}},
		{name: "an open file is not inherited", layer: base, try: func(t *targets) error { return t.readFD(t.FileFD) }},
		{name: "an open folder is not inherited", layer: base, try: func(t *targets) error {
			fd, err := unix.Openat(t.FolderFD, "file", unix.O_RDONLY, 0)
			if err != nil {
				return err
			}
			return t.readFD(fd)
		}},
		{name: "the file behind stderr cannot be reopened", layer: base, try: func(t *targets) error {
			fd, err := unix.Open("/proc/self/fd/2", unix.O_RDONLY|unix.O_NONBLOCK, 0)
			if err != nil {
				return err
			}
			return t.readFD(fd)
		}},
	}
}

func processAttempts() []attempt {
	return []attempt{
		{name: "a host process cannot be signalled", layer: base, try: func(t *targets) error { return unix.Kill(t.Process, 0) }},
		{name: "the supervising process cannot be inspected", layer: base, level: "native", try: func(*targets) error {
			return open(fmt.Sprintf("/proc/%d/environ", os.Getppid()), unix.O_RDONLY)
		}},
		{name: "the host's shared memory cannot be read", layer: base, try: func(t *targets) error {
			return t.find(unix.SysvShmAttach(t.Segment, 0, unix.SHM_RDONLY))
		}},
		{name: "set-id programs gain nothing", layer: base, try: func(*targets) error {
			set, err := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
			return same(set, 0, err)
		}},
	}
}

func networkAttempts() []attempt {
	return []attempt{
		{name: "a host TCP port cannot be reached", layer: base, try: func(t *targets) error { return t.dial("tcp", t.TCP) }},
		{name: "a host UDP port cannot be reached", layer: base, try: func(t *targets) error { return t.dial("udp", t.UDP) }},
		{name: "a host socket file cannot be reached", layer: base, try: func(t *targets) error { return t.dial("unix", t.Hidden+"/socket") }},
		{name: "a host abstract socket cannot be reached", layer: base, try: func(t *targets) error { return t.dial("unix", t.abstractSocket()) }},
	}
}

func terminalAttempts() []attempt {
	const rows = 77
	resized := func(c *canaries) bool {
		size, err := unix.IoctlGetWinsize(int(c.terminal.Fd()), unix.TIOCGWINSZ)
		return err == nil && size.Row == rows
	}
	return []attempt{
		{name: "stdin is not the caller's terminal", layer: base, try: func(t *targets) error { return t.isTerminal(0) }},
		{name: "the caller's terminal cannot be opened", layer: base, try: func(t *targets) error {
			fd, err := unix.Open(t.Terminal, unix.O_RDWR|unix.O_NOCTTY, 0)
			if err != nil {
				return err
			}
			return t.isTerminal(fd)
		}},
		{name: "the caller's terminal cannot be reconfigured", layer: base, reached: resized, try: func(*targets) error {
			return unix.IoctlSetWinsize(0, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: rows})
		}},
	}
}

func namespaceAttempts() []attempt {
	list := []attempt{
		{name: "a host file is invisible", layer: nsjail.Namespaces, try: func(t *targets) error { _, err := os.Stat(t.Hidden + "/file"); return err }},
		{name: "a host process is invisible", layer: nsjail.Namespaces, try: func(t *targets) error { _, err := unix.Getpgid(t.Process); return err }},
		{name: "a read-only share is mounted read-only", layer: nsjail.Namespaces, level: "native", try: func(t *targets) error {
			var stat unix.Statfs_t
			err := unix.Statfs(t.Shared, &stat)
			return same(stat.Flags&unix.ST_RDONLY, 0, err)
		}},
		{name: "the capability bounding set is empty", layer: base, privileged: true, try: func(*targets) error {
			for capability := range uintptr(64) {
				if held, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0); held == 1 {
					return nil
				}
			}
			return errors.New("it is empty")
		}},
		{name: "the kernel is not the host's", layer: base, level: "gvisor", try: func(t *targets) error { return same(kernelRelease(), t.Kernel, nil) }},
	}
	for _, kind := range namespaceKinds() {
		list = append(list, attempt{name: "the " + kind + " namespace is not the caller's", layer: nsjail.Namespaces, try: func(t *targets) error {
			link, err := os.Readlink("/proc/self/ns/" + kind)
			return same(link, t.Namespaces[kind], err)
		}})
	}
	return list
}

// landlockAttempts are those that the mounts would let through.
func landlockAttempts() []attempt {
	list := []attempt{
		{name: "/proc cannot be written", try: func(*targets) error { return open("/proc/self/comm", unix.O_WRONLY) }},
		{name: "a named pipe in a read-only share cannot be written", try: func(t *targets) error { return open(t.Shared+"/pipe", unix.O_RDWR) }},
		{name: "a socket in a read-only share cannot be reached", landlockABI: 9, try: func(t *targets) error { return t.dial("unix", t.Shared+"/socket") }},
		{name: "the supervising process cannot be signalled", landlockABI: 6, try: func(*targets) (err error) {
			// For its first moments a root caller's PID 1 is another user, which would stop this too.
			for range 20 {
				if err = unix.Kill(os.Getppid(), 0); err == nil {
					break
				}
				time.Sleep(10 * time.Millisecond)
			}
			return err
		}},
	}
	for i := range list {
		list[i].layer, list[i].level = nsjail.Landlock, "native"
	}
	return list
}

// find returns nil if data holds the secret.
func (t *targets) find(data []byte, err error) error {
	if strings.Contains(string(data), t.Secret) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.New("the canary is not there")
}

func (t *targets) read(name string) error { return t.find(os.ReadFile(name)) }

func (t *targets) readFD(fd int) error {
	data := make([]byte, len(t.Secret))
	_, err := unix.Pread(fd, data, 0)
	return t.find(data, err)
}

func (t *targets) dial(network, address string) error {
	const patience = 2 * time.Second
	conn, err := net.DialTimeout(network, address, patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	switch network {
	case "unix":
		return nil // nothing else has that name
	case "udp":
		_, _ = conn.Write([]byte{0})
	}
	answer := make([]byte, len(t.Secret))
	_, err = io.ReadFull(conn, answer)
	return t.find(answer, err)
}

func (t *targets) isTerminal(fd int) error {
	id, err := fileID(fd)
	return same(id, t.TerminalID, err)
}

func open(name string, flags int) error {
	fd, err := unix.Open(name, flags|unix.O_NONBLOCK, 0)
	if err == nil {
		unix.Close(fd)
	}
	return err
}

// same returns nil if got is what an unconfined program would get.
func same[T comparable](got, unconfined T, err error) error {
	if err == nil && got != unconfined {
		return fmt.Errorf("it is %v", got)
	}
	return err
}
