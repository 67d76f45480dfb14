package filtertest

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The roles that a test binary takes when it is started again.
const (
	roleExec  = "filtertest-exec"
	roleProbe = "filtertest-probe"
	roleTime  = "filtertest-time"
)

// Main must be called by TestMain, since loading a filter cannot be undone and
// so is left to a copy of the test binary.
func Main(m *testing.M) {
	roles := map[string]func([]string){roleExec: execFiltered, roleProbe: probe, roleTime: timeLoad}
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		runtime.LockOSThread()
		roles[os.Args[1]](os.Args[2:])
		os.Exit(0)
	}
	os.Exit(m.Run())
}

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func load(hexProgram string, flags uintptr) (listener int, took time.Duration) {
	raw := check(hex.DecodeString(hexProgram))
	check(0, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	program := unix.SockFprog{Len: uint16(len(raw) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	start := time.Now()
	fd, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		log.Fatal("seccomp: ", errno)
	}
	return int(fd), time.Since(start)
}

// execFiltered takes a comma-separated stack of programs, then a command.
func execFiltered(args []string) {
	stack := strings.Split(args[0], ",")
	for _, program := range stack[:len(stack)-1] {
		load(program, 0)
	}
	listener, _ := load(stack[len(stack)-1], unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	check(0, unix.Sendmsg(3, []byte{0}, unix.UnixRights(listener), nil, 0))
	unix.CloseOnExec(3)
	log.Fatal(unix.Exec(check(exec.LookPath(args[1])), args[1:], os.Environ()))
}

func probe(args []string) {
	var n [7]uintptr
	for i, arg := range args {
		n[i] = uintptr(check(strconv.ParseUint(arg, 10, 64)))
	}
	_, _, errno := unix.Syscall6(n[0], n[1], n[2], n[3], n[4], n[5], n[6])
	fmt.Print(unix.ErrnoName(errno))
}

func timeLoad(args []string) {
	_, took := load(args[0], unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	fmt.Print(took)
}

// LoadTime returns how long seccomp(2) takes over a program in a new process.
func LoadTime(t testing.TB, program []byte) time.Duration {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "/proc/self/exe", roleTime, hex.EncodeToString(program)).Output()
	Must(t, err)
	took, err := time.ParseDuration(string(output))
	Must(t, err)
	return took
}

// Probe is a command that makes one call and prints the name of its errno.
func Probe(number uint64, args ...uint64) []string {
	argv := []string{"/proc/self/exe", roleProbe, strconv.FormatUint(number, 10)}
	for _, arg := range args {
		argv = append(argv, strconv.FormatUint(arg, 10))
	}
	return argv
}

// Child is a command that runs under filters, in an empty folder.
type Child struct {
	*exec.Cmd
	Listener int
	output   bytes.Buffer
}

// Start runs argv under a stack of programs, the last of which has the listener.
func Start(t testing.TB, argv []string, programs ...[]byte) *Child {
	t.Helper()
	var stack []string
	for _, program := range programs {
		stack = append(stack, hex.EncodeToString(program))
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	Must(t, err)
	defer func() { Must(t, unix.Close(pair[0])) }()
	c := &Child{Cmd: exec.CommandContext(t.Context(), "/proc/self/exe", append([]string{roleExec, strings.Join(stack, ",")}, argv...)...)}
	c.Dir, c.Stdout, c.Stderr = t.TempDir(), &c.output, &c.output
	c.ExtraFiles = []*os.File{os.NewFile(uintptr(pair[1]), "socket")}
	Must(t, errors.Join(c.Start(), c.ExtraFiles[0].Close()))

	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	Must(t, err)
	if n == 0 {
		err := c.Wait()
		t.Fatalf("the filter did not load: %v: %s", err, &c.output)
	}
	messages, err := unix.ParseSocketControlMessage(control)
	Must(t, err)
	fds, err := unix.ParseUnixRights(&messages[0])
	Must(t, err)
	c.Listener = fds[0]
	t.Cleanup(func() { Must(t, unix.Close(c.Listener)) })
	return c
}

// Pending waits for a notification, and returns false once none can come.
func (c *Child) Pending(t testing.TB) bool {
	t.Helper()
	fds := []unix.PollFd{{Fd: int32(c.Listener), Events: unix.POLLIN}}
	for fds[0].Revents == 0 {
		n, err := unix.Poll(fds, int((3 * time.Minute).Milliseconds()))
		if !errors.Is(err, unix.EINTR) && n != 1 {
			t.Fatalf("the child neither ended nor made a refused call: %v", err)
		}
	}
	return fds[0].Revents&unix.POLLIN != 0
}

// Finish answers refused calls until the command ends.
func (c *Child) Finish(t testing.TB, refuse func(int) (string, error)) (output string, reported []string, err error) {
	t.Helper()
	// Older kernels hang the listener up only once the child is reaped.
	done := make(chan error, 1)
	go func() { done <- c.Wait() }()
	for c.Pending(t) {
		what, err := refuse(c.Listener)
		Must(t, err)
		if what != "" {
			reported = append(reported, what)
		}
	}
	err = <-done
	return c.output.String(), reported, err
}
