package stress

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/integration/internal/fault"
	"github.com/jail/jail/integration/internal/harness"
)

// A step is a system call that the set-up makes.
type step struct {
	name  string
	call  uint32
	files []string
	// optional calls include some that jail, or Go's runtime, can do without.
	// The program may then run, but only under all of its confinement.
	optional bool
}

var steps = []step{
	{name: "socketpair", call: unix.SYS_SOCKETPAIR},
	{name: "setsid", call: unix.SYS_SETSID},
	{name: "close_range", call: unix.SYS_CLOSE_RANGE},
	{name: "capset", call: unix.SYS_CAPSET},
	{name: "id maps", call: unix.SYS_WRITE, files: []string{"uid_map", "gid_map", "setgroups"}, optional: true},
	{name: "cgroup files", call: unix.SYS_WRITE, files: []string{"/sys/fs/cgroup"}, optional: true},
	{name: "sendmsg", call: unix.SYS_SENDMSG},
	{name: "sethostname", call: unix.SYS_SETHOSTNAME},
	{name: "socket", call: unix.SYS_SOCKET, optional: true},
	{name: "ioctl", call: unix.SYS_IOCTL, optional: true},
	{name: "mount", call: unix.SYS_MOUNT},
	{name: "open_tree", call: unix.SYS_OPEN_TREE, optional: true},
	{name: "mount_setattr", call: unix.SYS_MOUNT_SETATTR, optional: true},
	{name: "move_mount", call: unix.SYS_MOVE_MOUNT},
	{name: "openat2", call: unix.SYS_OPENAT2, optional: true},
	{name: "mkdirat", call: unix.SYS_MKDIRAT, optional: true},
	{name: "mknodat", call: unix.SYS_MKNODAT},
	{name: "symlinkat", call: unix.SYS_SYMLINKAT},
	{name: "chdir", call: unix.SYS_CHDIR},
	{name: "pivot_root", call: unix.SYS_PIVOT_ROOT},
	{name: "umount2", call: unix.SYS_UMOUNT2},
	{name: "landlock_create_ruleset", call: unix.SYS_LANDLOCK_CREATE_RULESET, optional: true},
	{name: "landlock_add_rule", call: unix.SYS_LANDLOCK_ADD_RULE},
	{name: "pipe2", call: unix.SYS_PIPE2},
	{name: "unshare", call: unix.SYS_UNSHARE},
	{name: "setpgid", call: unix.SYS_SETPGID},
	{name: "prlimit64", call: unix.SYS_PRLIMIT64, optional: true},
	{name: "prctl", call: unix.SYS_PRCTL, optional: true},
	{name: "setgroups", call: unix.SYS_SETGROUPS},
	{name: "setresgid", call: unix.SYS_SETRESGID},
	{name: "setresuid", call: unix.SYS_SETRESUID},
	{name: "landlock_restrict_self", call: unix.SYS_LANDLOCK_RESTRICT_SELF},
	{name: "dup3", call: unix.SYS_DUP3, optional: true},
	{name: "seccomp", call: unix.SYS_SECCOMP},
}

// confinement prints what a program can see of its own. A share that cannot be
// idmapped is mounted as it is, which gives the program less.
const confinement = `grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp)' /proc/self/status
cut -d' ' -f5,6 /proc/self/mountinfo | sed s/,idmapped//; ls /proc/self/fd; ulimit -c; uname -n
{ chmod u+w / && mkdir /new; } 2>/dev/null || echo landlock`

// Each call is failed in turn, the first time that it is made, then the second, and so on.
func TestFailureAtEachStepRefuses(t *testing.T) {
	each(t, func(t *testing.T, c *harness.Caller) {
		args := []string{harness.Binary(t, "jail"), "--require", "cgroup", "-t", "60s", "--ro", c.Mkdir("d") + ":/d", "sh", "-c", confinement}
		if !c.HasCgroup() {
			args[1] = "--without"
		}
		fault.Wrapper(c) // written once, before the workers run it
		try := func(s step, nth int) (stdout, stderr string, code int, injected bool) {
			words := append(fault.Wrapper(c, fault.Rule{Call: s.call, Errno: unix.EIO, Nth: nth, Files: s.files}), args...)
			var out, complaints strings.Builder
			cmd := c.Command(words[0], words[1:]...)
			cmd.Stdout, cmd.Stderr = &out, &complaints
			_ = cmd.Cmd.Run()
			stderr, injected = strings.CutSuffix(complaints.String(), fault.Injected)
			return out.String(), stderr, cmd.ProcessState.ExitCode(), injected
		}
		const never = 1 << 20
		whole, stderr, code, _ := try(steps[0], never)
		if code != 0 || !strings.HasSuffix(whole, "landlock\n") {
			t.Fatalf("with no failure: status %d: %s%s", code, whole, stderr)
		}

		var refusals, absorbed atomic.Int64
		depth := scaled(t, 300)
		repeat(t, len(steps), 4, func(i int) {
			s := steps[i-1]
			for nth := 1; nth <= depth; nth++ {
				switch stdout, stderr, code, injected := try(s, nth); {
				case !injected && code == 0:
					return
				case injected && code == 125 && stdout == "" && strings.HasPrefix(stderr, "jail: "):
					refusals.Add(1)
				case injected && s.optional && code == 0 && stdout == whole:
					absorbed.Add(1)
				default:
					t.Errorf("%s number %d: injected %v, status %d, stderr %q, stdout differs in %q", s.name, nth, injected, code, stderr,
						slices.DeleteFunc(strings.Split(stdout, "\n"), func(line string) bool { return strings.Contains(whole, line+"\n") }))
					return
				}
			}
		})
		t.Logf("%d failures were refused, and %d changed nothing", refusals.Load(), absorbed.Load())
		if refusals.Load() < 20 {
			t.Error("the steps are no longer the ones that jail takes")
		}
	})
}
