package pid1

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/jail/jail/nsjail/internal/wire"
)

// Main runs PID 1 and never returns.
func Main() {
	if len(os.Args) != 2 || os.Args[1] != wire.Protocol {
		os.Exit(ExitWrongVersion)
	}
	runtime.LockOSThread() // the file system identity is the thread's, and forks inherit it
	s := &sandbox{supervisor: &wire.Conn{File: os.NewFile(SocketFD, "supervisor")}, ruleset: -1}
	var joinNetwork func() error
	if os.Getpid() == 1 {
		joinNetwork = startNetwork()
	}
	var request wire.Request
	if err := s.supervisor.Receive(&request); err != nil || request.Setup == nil {
		os.Exit(125)
	}
	s.Setup = request.Setup
	err := s.build(joinNetwork)
	if err == nil {
		err = s.serve()
	}
	if err != nil {
		s.fail(err)
		os.Exit(125)
	}
	os.Exit(0)
}

// build does all that comes before the Ready report, and sends it.
func (s *sandbox) build(joinNetwork func() error) (err error) {
	// Only after Setup has come: the supervisor wrote the id maps through our
	// files in /proc, which become root's once we are not dumpable.
	if err := ignoreSignalsAndTracers(); err != nil {
		return err
	}
	// The runtime opened /dev/null for the streams that we were not given.
	if s.null, err = unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 3); err != nil {
		return os.NewSyscallError("open /dev/null", err)
	}
	if s.Bare {
		err = s.buildBare()
	} else {
		err = s.fillNamespaces(joinNetwork)
	}
	if err != nil {
		return err
	}
	ready := &wire.Ready{PID: os.Getpid()}
	if s.Bare || !limitInotify() {
		ready.Unconfined = []string{"the caller's inotify instances and watches can be used up"}
	}
	if err := limitInherited(); err != nil {
		return err
	}
	// After the root is built, since a rule holds the inode that its path leads to now.
	if s.Landlock != nil {
		if s.ruleset, ready.LandlockABI, err = s.Landlock.Ruleset(); err != nil {
			return wire.StepLandlock.Wrap(err)
		}
	}
	return s.reportReady(ready)
}

func (s *sandbox) fillNamespaces(joinNetwork func() error) (err error) {
	if err := unix.Sethostname([]byte(s.Hostname)); err != nil {
		return wire.StepHostname.Fail("set the host name", err)
	}
	if s.stage, err = s.Root.Enter(s.ID); err != nil {
		return err
	}
	return joinNetwork()
}

// reportReady adds the descriptors that the supervisor cannot open from outside.
func (s *sandbox) reportReady(ready *wire.Ready) (err error) {
	if s.SendStage {
		ready.Stage = s.stage
	}
	if s.Network != nil {
		if ready.Network, err = openNetwork(s.Network); err != nil {
			return err
		}
		defer ready.Network.Close()
	}
	if s.SendIPC && !s.Bare {
		// These show the namespace of whoever opened them. A kernel without them has no such objects.
		ready.Segments, _ = os.Open("/proc/sysvipc/shm")
		ready.Queues, _ = os.Open("/proc/sysvipc/msg")
		defer wire.CloseAll(ready.Segments, ready.Queues)
	}
	if ready.Proc, err = os.OpenFile("/proc", unix.O_PATH, 0); err != nil {
		return err
	}
	defer ready.Proc.Close()
	return s.supervisor.Send(&wire.Report{Ready: ready})
}

// startNetwork makes a network namespace with only a loopback. That is slow, so
// another thread does it while we mount. join waits for it, and moves every thread in.
func startNetwork() (join func() error) {
	var namespace int
	made := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var err error
		namespace, err = unshareNetwork()
		made <- err
	}()
	return func() error {
		if err := <-made; err != nil {
			return err
		}
		defer unix.Close(namespace)
		if _, _, errno := psx.Syscall3(unix.SYS_SETNS, uintptr(namespace), unix.CLONE_NEWNET, 0); errno != 0 {
			return wire.StepNamespaces.Fail("create the namespaces", errno)
		}
		return nil
	}
}

// unshareNetwork returns a descriptor for this thread's new namespace.
func unshareNetwork() (namespace int, err error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return -1, wire.StepNamespaces.Fail("create the namespaces", err)
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(socket)
		request, _ := unix.NewIfreq("lo")
		request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
		err = unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
	}
	if err != nil {
		return -1, wire.StepLoopback.Fail("raise the loopback", err)
	}
	if namespace, err = unix.IoctlRetInt(socket, unix.SIOCGSKNS); err != nil {
		return -1, wire.StepNamespaces.Fail("create the namespaces", err)
	}
	return namespace, nil
}
