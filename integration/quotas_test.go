package integration

import (
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// Each case compares limits, since using a quota up would starve the tests beside it.
func TestASandboxGetsAQuarterOfTheCallersQuotas(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "inotify", Short: true, Want: "4\n4", Script: `for kind in instances watches; do
			echo $(( $(cat /proc/sys/fs/inotify/max_user_$kind) / $($J cat /proc/sys/user/max_inotify_$kind) )); done`},
		{Name: "inotify, which it cannot raise", Want: "refused", Script: `
			$J --without landlock sh -c 'echo 9999 >/proc/sys/user/max_inotify_instances || echo refused'`},
		{Name: "signals and message queues", Short: true, Want: "100 1000", Script: `
			ulimit -i 400 -q 4000; $J bash -c 'echo $(ulimit -Hi) $(ulimit -Hq)'`},
		{Name: "the same in a session", Want: "100 1000", Script: `
			ulimit -i 400 -q 4000; ` + inSession(`$J --session $S bash -c 'echo $(ulimit -Hi) $(ulimit -Hq)'`)},
	})
}

// A piped core_pattern ignores a limit of 0, and honours 1.
func TestTheCoreLimitCannotBeLowered(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "though the call succeeds", Short: true, Want: "1 1",
			Script: `$J bash -c 'ulimit -c 0 && awk "/core file/ { print \$5, \$6 }" /proc/self/limits'`},
		{Name: "nor a child's", Want: "1 1",
			Script: `$J bash -c 'prlimit --pid $$ --core=0:0 && awk "/core file/ { print \$5, \$6 }" /proc/$$/limits'`},
		{Name: "a limit of 0 that cannot be raised is reported", Needs: []string{"mount", "jq"}, Want: "0\n1", Script: `echo '|/bin/handler' >piped
			test $UID = 0 || own='-c --keep-caps'; count() { $J --without namespaces --plan true | grep -c 'core handler'; }; export -f count
			unshare -m $own bash -c 'mount --bind piped /proc/sys/kernel/core_pattern; count; ulimit -c 0; count'`},
	})
}

func TestRareKernelCodeIsOutOfReach(t *testing.T) {
	harness.Cases(t, []harness.Case{{Name: "and the common is not", Short: true, Needs: []string{"python3"},
		Want: strings.Repeat("EAFNOSUPPORT\n", 4) + "ENOENT\nEPERM\nENOSYS\nok\nok",
		Script: `$J python3 -c 'import ctypes, errno, fcntl, os, socket, struct, termios
def attempt(call):
    try: call(); return "ok"
    except OSError as e: return errno.errorcode[e.errno]
def vmsplice():
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.vmsplice(os.pipe()[1], None, 0, 0) < 0: raise OSError(ctypes.get_errno(), "")
for kind, protocol in (socket.SOCK_STREAM, 132), (6, 33), (socket.SOCK_DGRAM, 115), (socket.SOCK_SEQPACKET, 0):  # SCTP, DCCP, L2TP, SCTP by default
    print(attempt(lambda: socket.socket(socket.AF_INET, kind, protocol)))
print(attempt(lambda: socket.socket().setsockopt(socket.IPPROTO_TCP, 31, b"tls")))
print(attempt(lambda: fcntl.ioctl(os.openpty()[1], termios.TIOCSETD, struct.pack("i", 0))))
print(attempt(vmsplice))
print(attempt(lambda: socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)))
print(attempt(lambda: socket.socket(socket.AF_INET6, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)))'`}})
}
