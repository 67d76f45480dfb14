package microvm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/engine/agent"
	"github.com/jail/jail/nsjail/engine/microvm/fileserver"
	"github.com/jail/jail/nsjail/engine/microvm/vmm"
	"github.com/jail/jail/nsjail/internal/plan"
)

// InitJob is the job of jailctl's that [Init] does.
const InitJob = "microvm-init"

// maxOpenFiles is the default of fs.nr_open.
const maxOpenFiles = 1 << 20

// Init is PID 1 of the guest. Its argument is a [vmm.Transport]. It ends the VMM rather than return.
func Init(args []string) error {
	if os.Getpid() != 1 || len(args) != 1 {
		return errors.New("init is started by a guest's kernel")
	}
	err := partFromKernel()
	if err == nil {
		err = serve(vmm.Transport(args[0]))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "init:", err)
		_ = unix.IoctlSetInt(2, unix.TCSBRK, 1) // tcdrain(3)
	}
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

// partFromKernel executes init again, once, with a root folder that is its own. PID 1 is born sharing that with
// the kernel's threads, which run helpers such as /sbin/modprobe from it, as root, when any program asks.
// unshare(2) moves only one thread, and execve(2) ends the others.
func partFromKernel() error {
	const parted = "JAIL_PARTED"
	if os.Getenv(parted) != "" {
		return nil
	}
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return os.NewSyscallError("execute init again", unix.Exec(initPath, os.Args, append(os.Environ(), parted+"=1")))
}

func serve(transport vmm.Transport) error {
	if err := errors.Join(mount("devtmpfs", "/dev", 0, ""), mount("sysfs", "/sys", 0, ""), mount("proc", "/proc", 0, ""), loadModules()); err != nil {
		return err
	}
	files, err := dial(transport, filesStream)
	if err != nil {
		return err
	}
	if err := mountFiles(files); err != nil {
		return fmt.Errorf("mount the sandbox's files: %w", err)
	}
	control, err := dial(transport, controlStream)
	if err != nil {
		return err
	}
	if err := takeGreeting(control); err != nil {
		return fmt.Errorf("set the clock and the random seed: %w", err)
	}
	cgroup, err := makeCgroup()
	if err != nil {
		return err
	}
	defer cgroup.Close()
	// A guest starts with a hard limit of 4096, far below a host's.
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: maxOpenFiles, Max: maxOpenFiles}); err != nil {
		return os.NewSyscallError("raise the limit on open files", err)
	}
	if err := enterRoot(); err != nil {
		return err
	}
	// The new root has no path to the cgroup, so only this process can reach it.
	return agent.Serve(control, agent.Machine{Owner: plan.UserID, Cgroup: "/proc/self/fd/" + strconv.Itoa(int(cgroup.Fd()))})
}

func loadModules() error {
	modules, _ := filepath.Glob(modulesDir + "/*")
	for _, name := range modules {
		module, err := os.ReadFile(name)
		if err == nil {
			err = unix.InitModule(module, "")
		}
		if err != nil {
			return fmt.Errorf("load %s: %w", name, err)
		}
	}
	return nil
}

// dial opens a stream to the monitor. A device appears some time after its driver
// has loaded, so it tries until the monitor's deadline ends the guest.
func dial(transport vmm.Transport, number int) (*os.File, error) {
	open := openPort
	if transport == vmm.Vsock {
		open = connectVsock
	}
	for {
		stream, err := open(number)
		if err == nil {
			_, err = stream.Write([]byte{0}) // a port reads as ended until the host's side is open, but a write waits
			return stream, err
		} else if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENXIO) && !errors.Is(err, unix.ENODEV) {
			return nil, fmt.Errorf("open stream %d: %w", number, err)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func openPort(number int) (*os.File, error) {
	ports, _ := filepath.Glob("/dev/vport*p" + strconv.Itoa(number))
	if len(ports) == 0 {
		return nil, unix.ENOENT
	}
	return os.OpenFile(ports[0], os.O_RDWR|unix.O_NONBLOCK, 0)
}

func connectVsock(number int) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: uint32(number)})
	}
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "vsock"), nil
}

// takeGreeting sets the clock, which the RTC gives only to the second, and
// seeds the kernel's generator, since a guest has few sources of its own; see random(4).
func takeGreeting(control *os.File) error {
	var hello greeting
	if err := binary.Read(control, binary.LittleEndian, &hello); err != nil {
		return err
	}
	now := unix.NsecToTimespec(hello.UnixNano)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return err
	}
	random, err := os.OpenFile("/dev/random", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	if _, err := random.Write(hello.Seed[:]); err != nil {
		return err
	}
	fd := int(random.Fd())
	return errors.Join(unix.IoctlSetPointerInt(fd, unix.RNDADDTOENTCNT, 8*len(hello.Seed)), unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0))
}

// makeCgroup returns the group for the programs.
func makeCgroup() (*os.File, error) {
	const top = "/sys/fs/cgroup"
	if err := mount("cgroup2", top, 0, "nsdelegate"); err != nil {
		return nil, err
	}
	if err := errors.Join(os.WriteFile(top+"/cgroup.subtree_control", []byte("+memory +pids"), 0), os.Mkdir(top+"/sandbox", 0o755)); err != nil {
		return nil, err
	}
	return os.Open(top + "/sandbox")
}

// mountFiles mounts the sandbox's files. The OOM killer spares the relay, since it shares init's memory.
func mountFiles(stream *os.File) error {
	defer stream.Close()
	if err := os.Mkdir(rootDir, 0o755); err != nil {
		return err
	}
	device, err := fileserver.Mount(rootDir)
	if err != nil {
		return err
	}
	defer device.Close()
	_, err = fileserver.StartRelay(device, stream)
	return err
}

// mount makes the mount point if need be. A source that is a path is bound.
func mount(source, target string, flags uintptr, options string) error {
	if strings.HasPrefix(source, "/") {
		flags |= unix.MS_BIND
	}
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, source, flags|unix.MS_NOSUID, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}
