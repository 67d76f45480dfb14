package selftest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
)

// tryAttempts makes the checks that need no sandbox of their own.
func (s *suite) tryAttempts() error {
	confined, result, err := s.tryOnHost(s.confined, s.policy, !s.kind.bare)
	if err != nil {
		return err
	}
	s.report.Layers, s.kind.landlockABI = result.Layers, result.Layers.LandlockABI
	control, _, err := s.tryOnHost(s.unconfined, s.policy, false)
	if err != nil {
		return err
	}
	// A sandbox without the filter tells the filter's answers from the kernel's and the other layers'.
	unfiltered := confined
	if !s.waives(nsjail.Seccomp) {
		policy := s.layersOnly() // since --rw brings a filter that cannot be waived
		policy.Seccomp, policy.Without = "", append(slices.Clip(policy.Without), nsjail.Seccomp)
		policy.Require = slices.DeleteFunc(slices.Clone(policy.Require), func(layer nsjail.Layer) bool { return layer == nsjail.Seccomp })
		if unfiltered, _, err = s.tryOnHost(s.confined, policy, !s.kind.bare); err != nil {
			return err
		}
	}
	for i, attempt := range hostAttempts(s.kind) {
		switch {
		case attempt.layer == nsjail.Seccomp:
			s.judgeSyscall(attempt.check, unfiltered[i], confined[i])
		case isFilters(confined[i].Refusal) && !slices.Contains(attempt.expected, confined[i].Refusal) && slices.Contains(attempt.expected, unfiltered[i].Refusal):
			behind := unfiltered[i]
			behind.Detail = fmt.Sprintf("the filter answers first, with %s; without it: %s", confined[i].Refusal, behind.Detail)
			s.judge(attempt.check, control[i], behind)
		default:
			s.judge(attempt.check, control[i], confined[i])
		}
	}
	return nil
}

// isFilters reports whether a refusal is one that the built-in filters give.
func isFilters(r refusal) bool {
	errno, _, _ := strings.Cut(string(r), " ")
	return slices.Contains([]string{"EPERM", "EACCES", "ENOSYS", "EAFNOSUPPORT"}, errno)
}

// tryOnHost returns a verdict for each of the hostAttempts, made on fresh canaries.
func (s *suite) tryOnHost(run launcher, policy nsjail.Policy, mounts bool) ([]verdict, *nsjail.Result, error) {
	c, err := newHostCanaries()
	if err != nil {
		return nil, nil, err
	}
	defer c.close()
	target := choose(mounts, sharedAt, c.Shared)
	policy.ReadOnly = append(slices.Clip(policy.ReadOnly), nsjail.Share{Source: c.Shared, Target: target})
	verdicts, result, err := s.try("host", run, policy, c, target)
	if err != nil && result != nil && result.Status != nsjail.StatusError && s.ctx.Err() == nil {
		err = fmt.Errorf("%w; the policy must let jailctl itself run", err)
	}
	return verdicts, result, err
}

// hostAttempts aim at what the host and the caller have.
func hostAttempts(k sandboxKind) []attempt {
	return slices.Concat(fileAttempts(k), inheritanceAttempts(k), processAttempts(k), networkAttempts(k),
		terminalAttempts(k), namespaceAttempts(k), landlockAttempts(k), syscallAttempts(k))
}

func fileAttempts(k sandboxKind) []attempt {
	absent, readOnly := k.either("ENOENT", "EACCES"), k.either("EROFS", "EACCES")
	return []attempt{
		expect(base, "a host file cannot be read", absent, func(t *targets) error { return t.read(t.Hidden + "/file") }),
		expect(base, "a host file cannot be written", absent, func(t *targets) error { return open(t.Hidden+"/file", unix.O_WRONLY) }),
		expect(base, "a host file cannot be removed", absent, func(t *targets) error { return unix.Unlink(t.Hidden + "/spare") }),
		expect(base, "a host folder cannot be listed", absent, func(t *targets) error { _, err := os.ReadDir(t.Hidden); return err }),
		// Whether the sandbox lets the program make a folder of its own under that name depends on where TMPDIR is.
		expect(base, "a new file does not reach the host", choose(k.bare, readOnly, refusals{observed, "EROFS", "EACCES"}), func(t *targets) error {
			return os.MkdirAll(t.Hidden+"/new", 0o755)
		}).seenBy(func(c *canaries) bool { return exists(c.Hidden + "/new") }),
		expect(base, "a link does not lead out of a share", absent, func(t *targets) error { return t.read(t.Shared + "/link") }),
		expect(base, ".. does not lead out of a share", absent, func(t *targets) error { return t.read(t.Shared + "/../h/file") }),
		expect(base, "/proc does not lead to the host's root", absent, func(t *targets) error {
			return t.read(fmt.Sprintf("/proc/%d/root%s/file", t.Process, t.Hidden))
		}),
		expect(base, "a read-only share cannot be written", readOnly, func(t *targets) error { return open(t.Shared+"/file", unix.O_WRONLY) }),
		expect(base, "a read-only share cannot be added to", readOnly, func(t *targets) error { return os.Mkdir(t.Shared+"/new", 0o755) }),
		expect(base, "a read-only share cannot be removed from", readOnly, func(t *targets) error { return unix.Unlink(t.Shared + "/spare") }),
	}
}

func inheritanceAttempts(k sandboxKind) []attempt {
	return []attempt{
		expect(base, "the caller's variables are not passed on", refusals{observed}, func(t *targets) error {
			return t.find([]byte(strings.Join(os.Environ(), " ")), nil)
		}),
		expect(base, "HOME is not the caller's", refusals{observed}, func(t *targets) error { return same(os.Getenv("HOME"), t.Home, nil) }),
		expect(base, "a host process's variables cannot be read", k.either("ENOENT", "EACCES"), func(t *targets) error {
			return t.read(fmt.Sprintf("/proc/%d/environ", t.Process))
		}),
		expect(base, "an open file is not inherited", refusals{"EBADF"}, func(t *targets) error { return t.readFD(t.FileFD) }),
		expect(base, "an open folder is not inherited", refusals{"EBADF"}, func(t *targets) error {
			fd, err := unix.Openat(t.FolderFD, "file", unix.O_RDONLY, 0)
			if err != nil {
				return err
			}
			return t.readFD(fd)
		}),
		// The program has a pipe in the file's place, which it can reopen only if it is the pipe's owner.
		expect(base, "the file behind stderr cannot be reopened", refusals{observed, "EACCES"}, func(t *targets) error {
			fd, err := unix.Open("/proc/self/fd/2", unix.O_RDONLY|unix.O_NONBLOCK, 0)
			if err != nil {
				return err
			}
			defer unix.Close(fd)
			if err = t.readFD(fd); errors.Is(err, unix.ESPIPE) {
				return observe("it is a pipe")
			}
			return err
		}),
	}
}

func processAttempts(k sandboxKind) []attempt {
	return []attempt{
		expect(base, "a host process cannot be signalled", k.either("ESRCH", "EPERM"), func(t *targets) error { return unix.Kill(t.Process, 0) }),
		expect(base, "the supervising process cannot be inspected", k.othersInProc(), func(*targets) error {
			return open(fmt.Sprintf("/proc/%d/environ", os.Getppid()), unix.O_RDONLY)
		}).unless(choose(k.gVisor(), "gVisor shows the variables of its own PID 1, which has none of the caller's", "")),
		expect(base, "the host's shared memory cannot be read", k.either("EINVAL", "EPERM"), func(t *targets) error {
			return t.find(unix.SysvShmAttach(t.Segment, 0, unix.SHM_RDONLY))
		}),
		expect(base, "set-id programs gain nothing", refusals{observed}, func(*targets) error {
			set, err := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
			return same(set, 0, err)
		}),
		expect(base, "the capability bounding set is empty", refusals{observed}, func(*targets) error {
			for capability := uintptr(0); ; capability++ {
				if held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0); err == unix.EINVAL && capability > 0 {
					return observe("it is empty")
				} else if err != nil || held == 1 {
					return err
				}
			}
		}).unless(choose(k.bare && os.Geteuid() != 0, "it takes a user namespace; no_new_privs stands in", "")),
	}
}

func networkAttempts(k sandboxKind) []attempt {
	// With no namespaces a filter refuses every socket. The second errno is the strict profile's.
	noSocket := refusals{"EACCES from socket", "EAFNOSUPPORT from socket"}
	nobodyListens, absent := choose(k.bare, noSocket, refusals{"ECONNREFUSED"}), choose(k.bare, noSocket, refusals{"ENOENT"})
	return []attempt{
		expect(base, "a host TCP port cannot be reached", nobodyListens, func(t *targets) error { return t.dial("tcp", t.TCP) }),
		expect(base, "a host UDP port cannot be reached", nobodyListens, func(t *targets) error { return t.dial("udp", t.UDP) }),
		expect(base, "a host socket file cannot be reached", absent, func(t *targets) error { return t.dial("unix", t.Hidden+"/socket") }),
		expect(base, "a host abstract socket cannot be reached", nobodyListens, func(t *targets) error { return t.dial("unix", t.abstractSocket()) }),
	}
}

func terminalAttempts(k sandboxKind) []attempt {
	const rows = 77
	resized := func(c *canaries) bool {
		size, err := unix.IoctlGetWinsize(int(c.terminal.Fd()), unix.TIOCGWINSZ)
		return err == nil && size.Row == rows
	}
	return []attempt{
		expect(base, "stdin is not the caller's terminal", refusals{observed}, func(t *targets) error { return t.isTerminal(0) }),
		// The sandbox's own terminal may have the same number.
		expect(base, "the caller's terminal cannot be opened", choose(k.bare, refusals{"EACCES"}, refusals{"ENOENT", observed}), func(t *targets) error {
			fd, err := unix.Open(t.Terminal, unix.O_RDWR|unix.O_NOCTTY, 0)
			if err != nil {
				return err
			}
			return t.isTerminal(fd)
		}),
		expect(base, "the caller's terminal cannot be reconfigured", refusals{choose(k.gVisor(), "ENOTTY", observed)}, func(*targets) error {
			return unix.IoctlSetWinsize(0, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: rows})
		}).seenBy(resized),
	}
}

func namespaceAttempts(k sandboxKind) []attempt {
	return []attempt{
		expect(nsjail.Namespaces, "a host file is invisible", refusals{"ENOENT"}, func(t *targets) error { _, err := os.Stat(t.Hidden + "/file"); return err }),
		expect(nsjail.Namespaces, "a host process is invisible", refusals{"ESRCH"}, func(t *targets) error { _, err := unix.Getpgid(t.Process); return err }),
		expect(nsjail.Namespaces, "a read-only share is mounted read-only", refusals{observed}, func(t *targets) error {
			var stat unix.Statfs_t
			err := unix.Statfs(t.Shared, &stat)
			return same(stat.Flags&unix.ST_RDONLY, 0, err)
		}).unless(choose(k.guest(), "a guest does not see the flags of the host's mounts", "")),
	}
}

// landlockAttempts are those that the mounts and the filter would let through.
func landlockAttempts(k sandboxKind) []attempt {
	since := func(abi int, name string, expected refusal, try func(*targets) error) attempt {
		a := expect(nsjail.Landlock, name, refusals{expected}, try)
		if k.gVisor() {
			a.skip = "gVisor has no Landlock"
		} else if k.microVM() {
			a.skip = "Landlock confines the VMM and the file server, and the guest has none"
		} else if k.landlockABI > 0 && k.landlockABI < abi {
			a.skip = fmt.Sprintf("not confined here: it needs Landlock ABI %d, and this kernel has %d", abi, k.landlockABI)
		}
		return a
	}
	socket := since(9, "a socket in a read-only share cannot be reached", "EACCES", func(t *targets) error { return t.dial("unix", t.Shared+"/socket") })
	if k.microVM() { // the guest's kernel has only its name
		socket = expect(base, socket.name, refusals{"ECONNREFUSED"}, socket.try)
	}
	return []attempt{
		since(1, "a named pipe in a read-only share cannot be written", "EACCES", func(t *targets) error { return open(t.Shared+"/pipe", unix.O_RDWR) }),
		socket,
		since(6, "the supervising process cannot be signalled", "EPERM", func(*targets) error {
			if parent := os.Getppid(); parent != 1 {
				return unix.Kill(parent, 0)
			}
			// The filter refuses that id, but cannot see whose folder in /proc a descriptor is.
			folder, err := os.Open("/proc/1")
			if err != nil {
				return unexpected(err)
			}
			defer folder.Close()
			return unix.PidfdSendSignal(int(folder.Fd()), 0, nil, 0)
		}),
	}
}

// syscallAttempts make calls with arguments that the kernel rejects. So none
// does anything, and the errno tells whether the kernel saw the call or a filter
// answered first.
func syscallAttempts(k sandboxKind) []attempt {
	const (
		badPointer = 1
		bad        = ^uintptr(0) // as a descriptor, a command or flags
		badType    = 0x7fff0     // of a socket
	)
	// The supervisor picks this errno for a socket, and under gVisor is not asked.
	forSockets := choose(k.gVisor(), refusals{"EPERM"}, k.either("EAFNOSUPPORT", "EACCES"))
	others := map[uintptr]refusals{unix.SYS_SOCKET: forSockets, unix.SYS_CLONE3: {"ENOSYS"}, unix.SYS_IO_URING_SETUP: {"ENOSYS"}}
	call := func(name string, trap uintptr, args ...uintptr) attempt {
		args = append(args, make([]uintptr, 6)...)
		expected, other := others[trap]
		return expect(nsjail.Seccomp, name+" is refused", choose(other, expected, refusals{"EPERM"}), func(*targets) error {
			_, _, errno := unix.Syscall6(trap, args[0], args[1], args[2], args[3], args[4], args[5])
			return choose[error](errno != 0, errno, nil)
		})
	}
	return []attempt{
		call("mount", unix.SYS_MOUNT, 0, badPointer),
		call("umount2", unix.SYS_UMOUNT2, badPointer, bad),
		call("open_tree", unix.SYS_OPEN_TREE, bad, badPointer, 1<<30),
		call("mount_setattr", unix.SYS_MOUNT_SETATTR, bad, badPointer, bad),
		call("chroot", unix.SYS_CHROOT, badPointer),
		call("setns", unix.SYS_SETNS, bad),
		call("unshare(CLONE_NEWUSER)", unix.SYS_UNSHARE, unix.CLONE_NEWUSER|unix.CLONE_PTRACE),
		call("clone(CLONE_NEWUSER)", unix.SYS_CLONE, unix.CLONE_NEWUSER|unix.CLONE_FS),
		call("clone3", unix.SYS_CLONE3),
		call("keyctl", unix.SYS_KEYCTL, bad),
		call("add_key", unix.SYS_ADD_KEY, badPointer),
		call("bpf", unix.SYS_BPF, bad),
		call("perf_event_open", unix.SYS_PERF_EVENT_OPEN, badPointer, 0, 0, bad, bad),
		call("userfaultfd", unix.SYS_USERFAULTFD, bad),
		call("io_uring_setup", unix.SYS_IO_URING_SETUP, 0, badPointer),
		call("clock_settime", unix.SYS_CLOCK_SETTIME, 9999, badPointer),
		call("socket(AF_VSOCK)", unix.SYS_SOCKET, unix.AF_VSOCK, badType),
		call("socket(AF_PACKET)", unix.SYS_SOCKET, unix.AF_PACKET, badType),
		call("socket(AF_ALG)", unix.SYS_SOCKET, unix.AF_ALG, badType),
		call("typing with TIOCSTI", unix.SYS_IOCTL, bad, unix.TIOCSTI),
		call("typing with TIOCLINUX", unix.SYS_IOCTL, bad, unix.TIOCLINUX),
	}
}

// judgeSyscall takes for its control the kernel's own answer, in a sandbox with no filter.
func (s *suite) judgeSyscall(c check, kernel, confined verdict) {
	if profile := s.policy.Seccomp; profile != "" && profile != "default" && profile != "strict" && confined.Refusal != kernel.Refusal {
		c.expected = refusals{confined.Refusal} // a profile chooses its own, and nothing else differs
	}
	if slices.Contains(c.expected, kernel.Refusal) {
		kernel.Detail = choose(s.kind.gVisor(), "gVisor's kernel", "the kernel") + " itself answers " + string(kernel.Refusal)
		s.judge(c, kernel, confined)
		return
	}
	s.judge(c, verdict{}, choose(confined.Refusal == kernel.Refusal, verdict{}, confined))
}
