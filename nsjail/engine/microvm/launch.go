package microvm

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unicode"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/engine/microvm/vmm"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/nsjail/kernels"
	"github.com/jail/jail/seccomp"
)

// maxConsoleBytes is what is kept of the console. The cause of a failure comes first.
const maxConsoleBytes = 1 << 10

// kernelArguments leave only emergencies on the console, and make a panic end the VMM.
// The kernel gives init the variables that it does not know, and all that follows "--".
const kernelArguments = "loglevel=1 panic=-1 pci=off cryptomgr.notests i8042.noaux i8042.nokbd LD_LIBRARY_PATH=" + librariesDir + " -- "

// A machine is a running VMM.
type machine struct {
	process *os.Process
	accept  func(stream int) (io.ReadWriteCloser, error)
	// ended is closed once the VMM has gone. console and state are then set.
	ended   chan struct{}
	console []byte
	state   *os.ProcessState

	stopping sync.Once
	cause    error
}

func launch(config wire.Machine) (*machine, error) {
	driver := vmm.Drivers[config.VMM]
	initramfs, err := writeInitramfs(config.Modules)
	if err != nil {
		return nil, fmt.Errorf("write the initramfs: %w", err)
	}
	how, err := driver.Prepare(vmm.Machine{
		Kernel: wire.EngineKernel + "/" + kernels.Image, Initramfs: initramfs, MemoryBytes: config.MemoryBytes, CPUs: config.CPUs,
		Arguments: kernelArguments + strings.Join(helper.Args(InitJob, string(driver.Transport())), " "),
		Streams:   filesStream, DataDir: dataDir, WorkDir: wire.EngineScratch,
	})
	if err != nil {
		return nil, err
	}
	defer wire.CloseAll(how.Files...)
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	command := &exec.Cmd{
		Path: config.Command[0], Args: slices.Concat(config.Command, how.Args), Env: append([]string{}, how.Env...), Dir: wire.EngineScratch,
		Stdout: input, Stderr: input, ExtraFiles: how.Files,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // so that it gets none of the program's signals
	}
	start := command.Start
	if config.Landlock {
		start = func() error { return startConfined(command, config.DiskGuard) }
	}
	if err := start(); err != nil {
		return nil, err
	}
	m := &machine{process: command.Process, accept: how.Accept, ended: make(chan struct{})}
	go func() {
		m.console, _ = io.ReadAll(io.LimitReader(output, maxConsoleBytes))
		_, _ = io.Copy(io.Discard, output)
		m.state, _ = m.process.Wait()
		close(m.ended)
	}()
	return m, nil
}

// stop kills the VMM, and keeps the first cause that it is given.
func (m *machine) stop(cause error) {
	m.stopping.Do(func() { m.cause = cause })
	_ = m.process.Kill()
}

// whyLost ends the VMM, and says on one line what is known of its failure.
func (m *machine) whyLost() string {
	m.stop(nil)
	<-m.ended
	words := strings.FieldsFunc(string(m.console), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	why := "the console shows " + cmp.Or(strings.Join(words, " "), "nothing")
	if m.cause != nil {
		return "the file server failed: " + m.cause.Error() + "; " + why
	} else if m.state != nil && m.state.ExitCode() > 0 {
		return "the VMM ended with " + m.state.String() + "; " + why
	}
	return why
}

// vmmRules keep the VMM from the program's files. So no image or share can configure
// it or its libraries, and a guest that takes it over has still to get at them.
var vmmRules = []landlock.Rule{
	{Path: wire.EngineVMM, Access: landlock.Read},
	{Path: wire.EngineKernel, Access: landlock.Read},
	{Path: wire.EngineScratch, Access: landlock.Write},
	{Path: wire.KVM, Access: landlock.Device},
	{Path: os.DevNull, Access: landlock.Device},
	{Path: "/dev/urandom", Access: landlock.Read},
	{Path: "/proc", Access: landlock.Read},
	{Path: "/sys/devices/system", Access: landlock.Read},
	{Path: "/sys/kernel/mm", Access: landlock.Read},
}

// startConfined forks from a thread that takes on vmmRules. The thread stays locked, so it ends with its goroutine.
func startConfined(command *exec.Cmd, diskGuard []byte) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		// Go never ends the main thread, and Landlock lets the VMM trace one that has its rules.
		// While we hold it, the next goroutine gets another.
		if unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread()
			started <- startConfined(command, diskGuard)
			return
		}
		if err := confineThread(); err != nil {
			started <- fmt.Errorf("apply its Landlock rules: %w", err)
			return
		}
		if len(diskGuard) > 0 {
			if err := seccomp.Confine(diskGuard); err != nil {
				started <- err
				return
			}
		}
		started <- command.Start()
	}()
	return <-started
}

func confineThread() error {
	rules, err := landlock.Policy{Rules: vmmRules}.Ruleset()
	if err != nil {
		return err
	}
	ruleset, err := ll.LandlockCreateRuleset(&rules.Attr, 0)
	if err != nil {
		return err
	}
	defer unix.Close(ruleset)
	for _, grant := range rules.Grants {
		fd, err := unix.Open(grant.Path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			continue // which allows less
		}
		rule := ll.PathBeneathAttr{AllowedAccess: grant.File, ParentFd: fd}
		if info, err := os.Stat(grant.Path); err == nil && info.IsDir() {
			rule.AllowedAccess = grant.Folder
		}
		if grant.Path == wire.EngineScratch { // Firecracker connects to our sockets, which are made outside these rules
			rule.AllowedAccess |= rules.Attr.HandledAccessFS & ll.AccessFSResolveUnix
		}
		err = ll.LandlockAddPathBeneathRule(ruleset, &rule, 0)
		unix.Close(fd)
		if err != nil {
			return err
		}
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
