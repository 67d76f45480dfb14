package seccomp

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/filtertest"
	"github.com/jail/jail/seccomp/internal/fold"
)

func TestMain(m *testing.M) { filtertest.Main(m) }

func builtin(t testing.TB, name string, noSetID bool) []byte {
	program, ok := Builtin(name, noSetID)
	if !ok {
		t.Fatalf("no profile %q", name)
	}
	return program
}

// Each call's arguments are invalid or harmless, should the filter let it by.
func TestRefuseOnTheKernel(t *testing.T) {
	const badFD, garbage, badType, badFlags = 999, 0xdead << 32, 0xfff, 0xff0
	standard, strict, noSetID := builtin(t, "default", false), builtin(t, "strict", false), builtin(t, "default", true)
	probe := filtertest.Probe
	for i, c := range []struct {
		program         []byte
		argv            []string
		errno, reported string
	}{
		{standard, probe(unix.SYS_GETPID), "", ""},
		{standard, probe(unix.SYS_MOUNT), "EPERM", "mount"},
		{standard, probe(unix.SYS_OPEN_TREE_ATTR, badFD), "EPERM", "open_tree_attr"},
		{standard, probe(unix.SYS_SOCKET, unix.AF_INET, badFlags|unix.SOCK_STREAM), "EINVAL", ""},
		{standard, probe(unix.SYS_SOCKET, unix.AF_INET, badFlags|unix.SOCK_STREAM, unix.IPPROTO_SCTP), "EAFNOSUPPORT", "socket(AF_INET, another protocol)"},
		{standard, probe(unix.SYS_SOCKET, unix.AF_INET, badFlags|unix.SOCK_SEQPACKET), "EAFNOSUPPORT", "socket(AF_INET, another protocol)"},
		{standard, probe(unix.SYS_SETSOCKOPT, badFD, unix.IPPROTO_TCP, unix.TCP_ULP), "ENOENT", ""},
		{standard, probe(unix.SYS_SETSOCKOPT, badFD, unix.IPPROTO_TCP, unix.TCP_NODELAY), "EBADF", ""},
		{standard, probe(unix.SYS_IOCTL, badFD, unix.TIOCSETD), "EPERM", "ioctl(TIOCSETD)"},
		{standard, probe(unix.SYS_VMSPLICE, badFD), "ENOSYS", ""},
		{standard, probe(unix.SYS_SOCKET, garbage|unix.AF_VSOCK, badType), "EAFNOSUPPORT", "socket(AF_VSOCK)"},
		{standard, probe(unix.SYS_SOCKET, 12345, badType), "EAFNOSUPPORT", "socket"},
		{standard, probe(unix.SYS_SOCKETPAIR, unix.AF_TIPC, badType), "EAFNOSUPPORT", "socketpair(AF_TIPC)"},
		{standard, probe(unix.SYS_SOCKET, unix.AF_NETLINK, badType, unix.NETLINK_ROUTE), "EINVAL", ""},
		{standard, probe(unix.SYS_SOCKET, unix.AF_NETLINK, badType, unix.NETLINK_AUDIT), "EPROTONOSUPPORT", ""},
		{standard, probe(unix.SYS_SOCKET, unix.AF_NETLINK, badType, unix.NETLINK_NETFILTER), "EAFNOSUPPORT", "socket(AF_NETLINK)"},
		{standard, probe(unix.SYS_IOCTL, badFD, unix.TCGETS), "EBADF", ""},
		{standard, probe(unix.SYS_IOCTL, badFD, garbage|unix.TIOCSTI), "EPERM", "ioctl(TIOCSTI)"},
		{standard, probe(unix.SYS_IOCTL, badFD, unix.TIOCLINUX), "EPERM", "ioctl(TIOCLINUX)"},
		{standard, probe(unix.SYS_CLONE, unix.CLONE_NEWUSER|unix.CLONE_FS), "EPERM", "clone(CLONE_NEWUSER)"},
		{standard, probe(unix.SYS_UNSHARE, unix.CLONE_NEWTIME|1), "EPERM", "unshare(CLONE_NEWTIME)"},
		{standard, probe(unix.SYS_UNSHARE, unix.CLONE_FS), "", ""},
		{standard, probe(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER), "EFAULT", ""},
		{standard, probe(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER), "EBUSY", ""},
		{standard, probe(unix.SYS_CLONE3), "ENOSYS", ""},
		{standard, probe(unix.SYS_IO_URING_SETUP), "ENOSYS", ""},
		{standard, probe(9999), "ENOSYS", ""},
		{standard, probe(unix.SYS_FCHMOD, badFD, 0o4755), "EBADF", ""},
		{noSetID, probe(unix.SYS_FCHMOD, badFD, 0o4755), "EPERM", "fchmod(S_ISUID)"},
		{noSetID, probe(unix.SYS_MKNODAT, badFD, 0, 0o2755), "EPERM", "mknodat(S_ISGID)"},
		{noSetID, probe(unix.SYS_OPENAT, badFD, 0, unix.O_CREAT, 0o2755), "EPERM", "openat(S_ISGID)"},
		{noSetID, probe(unix.SYS_OPENAT2, badFD), "ENOSYS", ""},
		{strict, probe(unix.SYS_SOCKET, unix.AF_INET6, badFlags|unix.SOCK_STREAM), "EAFNOSUPPORT", "socket(AF_INET6)"},
		{strict, probe(unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_DGRAM), "EAFNOSUPPORT", "socketpair(AF_UNIX)"},
		{SetIDGuard(), probe(unix.SYS_FCHMOD, badFD, 0o4755), "EPERM", ""},
		{SetIDGuard(), probe(unix.SYS_SOCKET, unix.AF_VSOCK, badType), "EINVAL", ""},
	} {
		errno, reported, err := filtertest.Start(t, c.argv, c.program).Finish(t, refuseAll)
		if err != nil || errno != c.errno || strings.Join(reported, " ") != c.reported {
			t.Errorf("case %d, call %v: got %q, %q, %v; want %q, %q", i, c.argv[2:], errno, reported, err, c.errno, c.reported)
		}
	}
}

func TestX32KillsOnlyOnAMD64(t *testing.T) {
	child := filtertest.Start(t, filtertest.Probe(abi.X32Bit|unix.SYS_GETPID), builtin(t, "default", false))
	output, _, err := child.Finish(t, refuseAll)
	killed := child.ProcessState.Sys().(syscall.WaitStatus).Signal() == unix.SIGSYS
	if killed != (abi.Native == abi.AMD64) {
		t.Errorf("got %q, %v", output, err)
	}
}

func TestRefuseAfterTheCallerDied(t *testing.T) {
	child := filtertest.Start(t, filtertest.Probe(unix.SYS_MOUNT), builtin(t, "default", false))
	if !child.Pending(t) {
		t.Fatal("no notification")
	}
	filtertest.Must(t, child.Process.Kill())
	if child.Wait() == nil {
		t.Fatal("the child survived")
	}
	if what, err := refuseAll(child.Listener); what != "" || err != nil {
		t.Errorf("got %q, %v", what, err)
	}
}

func TestRefuseWithoutAListener(t *testing.T) {
	if _, err := refuseAll(-1); !errors.Is(err, unix.EBADF) {
		t.Errorf("got %v", err)
	}
}

func TestOrdinaryProgramsRunUnreported(t *testing.T) {
	for tool, script := range map[string]string{
		"sh":      `id >/dev/null && mkdir d && echo 42 >d/f && cp -a d e && tar cf - e | tar xOf - | sort`,
		"python3": `python3 -c 'import asyncio, multiprocessing as m; asyncio.run(asyncio.sleep(0)); print(m.Pool(2).apply(abs, [-42]))'`,
		"node":    `node -e 'console.log(require("child_process").execSync("echo 42").toString().trim())'`,
		"gcc":     `echo 'int puts(const char*); int main(){puts("42");}' | gcc -xc - && ./a.out`,
	} {
		for _, name := range []string{"default", "strict"} {
			t.Run(tool+"/"+name, func(t *testing.T) {
				_, err := exec.LookPath(tool)
				filtertest.Need(t, err)
				output, reported, err := filtertest.Start(t, []string{"sh", "-c", script}, builtin(t, name, true)).Finish(t, refuseAll)
				if err != nil || output != "42\n" || reported != nil {
					t.Errorf("got %q, %q, %v", output, reported, err)
				}
			})
		}
	}
}

// BenchmarkLoad reports the median microseconds in seccomp(2), interleaved
// with the shortest possible filter and with a linear one.
func BenchmarkLoad(b *testing.B) {
	linear := func(calls uint32) []byte {
		program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_ABS}}
		for number := range calls {
			program = append(program, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: number, Jt: uint8(min(calls-number-1, 255))})
		}
		return fold.Encode(append(program, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}))
	}
	candidates := map[string][]byte{
		"empty": linear(0), "linear60": linear(58), "linear330": linear(328), "guard": SetIDGuard(),
		"default": builtin(b, "default", false), "default-nosetid": builtin(b, "default", true),
		"strict": builtin(b, "strict", false), "strict-nosetid": builtin(b, "strict", true),
	}
	times := map[string][]time.Duration{}
	for b.Loop() {
		for name, program := range candidates {
			times[name] = append(times[name], filtertest.LoadTime(b, program))
		}
	}
	for name, took := range times {
		slices.Sort(took)
		b.ReportMetric(float64(took[len(took)/2].Microseconds()), name+"-µs")
	}
	b.ReportMetric(0, "ns/op")
}

func refuseAll(listener int) (string, error) {
	call, err := Receive(listener)
	if call == nil {
		return "", err
	}
	return call.Refuse(), nil
}
