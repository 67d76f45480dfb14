package integration

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/integration/internal/harness"
)

// Each layer is probed with it on and with it off, so that a probe which another layer answers
// cannot pass for proof.

// syscalls gives a command that makes raw system calls, and prints the errno of each.
func syscalls(calls ...[]int) []string {
	var script strings.Builder
	for _, call := range calls {
		fmt.Fprintf(&script, "$! = 0; syscall(%s); print $! + 0;", strings.Join(strings.Fields(strings.Trim(fmt.Sprint(call), "[]")), ","))
	}
	return []string{"perl", "-le", script.String()}
}

func errnos(list ...syscall.Errno) string {
	var text strings.Builder
	for _, errno := range list {
		fmt.Fprintln(&text, int(errno))
	}
	return text.String()
}

// badUnshare asks for a user namespace with a flag that does not exist. Only a filter says EPERM.
var badUnshare = []int{unix.SYS_UNSHARE, unix.CLONE_NEWUSER | 1}

func TestSeccompLayer(t *testing.T) {
	harness.Need(t, "perl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		probe := syscalls(badUnshare)
		if r := c.JSON(probe...); r.Stdout != errnos(unix.EPERM) || r.Layers.Seccomp != "default" {
			t.Errorf("with the filter, want EPERM in %v", r)
		}
		r := c.JSON(append([]string{"--without", "seccomp"}, probe...)...)
		if r.Stdout != errnos(unix.EINVAL) || r.Layers.Seccomp != "none" || len(r.Denials) > 0 {
			t.Errorf("without the filter, want EINVAL in %v", r)
		}
	})
}

func TestSyscallDenialsAreReported(t *testing.T) {
	harness.Need(t, "perl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		// The arguments are invalid, so every call is harmless if it gets through.
		keyctl, bpf := []int{unix.SYS_KEYCTL, -1}, []int{unix.SYS_BPF, -1, 0, 0}
		probes := [][]int{{unix.SYS_CLONE3, 0, 0}, {unix.SYS_IO_URING_SETUP, 0, 0}}
		r := c.JSON(syscalls(slices.Concat(probes, [][]int{keyctl, keyctl, keyctl, bpf})...)...)
		wantEnd(t, r, "exited", 0)
		if !strings.HasPrefix(r.Stdout, errnos(unix.ENOSYS, unix.ENOSYS)) {
			t.Errorf("clone3 and io_uring must look absent, so that programs fall back: %v", r)
		}
		var got []string
		for _, d := range r.Denials {
			got = append(got, fmt.Sprint(d.Kind, " ", d.What, " ", d.Count))
		}
		slices.Sort(got)
		if want := []string{"syscall bpf 1", "syscall keyctl 3"}; !slices.Equal(got, want) {
			t.Errorf("denials are %q, want %q", got, want)
		}
	})
}

func TestLandlockLayer(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		// Mounts and modes allow the write, and with no filter the signal too. Only Landlock refuses them.
		const probe = `true <>/d/pipe && echo wrote; kill -0 1 && echo signalled`
		c.Shell(`mkdir d; mkfifo d/pipe`)
		on := c.JSON("--ro", "d:/d", "--without", "seccomp", "sh", "-c", probe)
		if strings.Contains(on.Stdout, "wrote") || on.Layers.LandlockABI < 1 {
			t.Errorf("with Landlock, want the write refused in %v", on)
		}
		if on.Layers.LandlockABI >= 6 && strings.Contains(on.Stdout, "signalled") {
			t.Errorf("with Landlock, want the signal to PID 1 refused in %v", on)
		}
		off := c.JSON("--ro", "d:/d", "--without", "seccomp", "--without", "landlock", "sh", "-c", probe)
		if off.Stdout != "wrote\nsignalled\n" || off.Layers.LandlockABI != 0 {
			t.Errorf("without Landlock, want both to succeed in %v", off)
		}
	})
}

func TestCgroupLayer(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		// observe returns a run's result, and its program's cgroups as the host saw them.
		observe := func(flags ...string) (harness.Result, string) {
			run := c.Jail(slices.Concat(flags, []string{"--json", "sleep", forever})...).Start()
			cgroups := c.Process("sleep").Read("cgroup")
			run.Signal(syscall.SIGTERM)
			return run.Wait().Result(), cgroups
		}

		r, cgroups := observe()
		if inOwn := strings.Contains(cgroups, r.ID); inOwn != (r.Layers.Cgroup != "none") {
			t.Errorf("the result disagrees with the kernel: %v\n%s", r, cgroups)
		}
		if c.UID == 0 && r.Layers.Cgroup == "none" {
			harness.Skip(t, "even root gets no cgroup on this host")
		}
		if c.HasCgroup() && (r.Enforcement["memory"] != "kernel" || r.Enforcement["pids"] != "kernel") {
			t.Errorf("want the kernel to enforce memory and pids in %v", r)
		}

		r, cgroups = observe("--without", "cgroup")
		if strings.Contains(cgroups, r.ID) || r.Layers.Cgroup != "none" || r.Enforcement["memory"] != "polled" {
			t.Errorf("want no cgroup, and memory polled, in %v\n%s", r, cgroups)
		}
	})
}

func TestMissingCgroupIsNeverSilent(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		plain, required := c.Jail("true").Run(), c.Jail("--require", "cgroup", "echo", "ran").Run()
		if c.HasCgroup() {
			plain.WantQuiet()
			required.Want(0, "ran\n")
		} else {
			required.WantRefusal("cgroup")
			if !strings.HasPrefix(plain.Stderr, "jail: ") || !strings.Contains(plain.Stderr, "cgroup") || strings.Count(plain.Stderr, "\n") != 1 {
				t.Errorf("want a warning of one line\n%v", plain)
			}
		}
		if waived := c.Jail("--without", "cgroup", "true").Run().WantCode(0); waived.Stderr != "" {
			t.Errorf("want no warning once it is waived\n%v", waived)
		}
	})
}

func TestSubstitutesHoldWithoutACgroup(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		wantEnd(t, c.JSON("--without", "cgroup", "-m", "24M", "sh", "-c", hog), "memory", 137)
		wantEnd(t, c.JSON("--without", "cgroup", "--cpu-time", "100ms", "sh", "-c", spin), "cpu_time", 124)
		c.Jail("--without", "cgroup", "--pids", "8", "sh", "-c", "for i in $(seq 30); do sleep 60 & done; echo all started").
			Run().Want(2, "").WantStderr("fork")
	})
}

func TestWaivingOneLayerKeepsTheOthers(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Jail("--require", "namespaces", "--require", "landlock", "--require", "seccomp", "true").Run().WantCode(0)
		layers := []string{"landlock", "seccomp", "cgroup"}
		for _, waived := range layers {
			got := c.JSON("--without", waived, "true").Layers
			on := []bool{got.LandlockABI > 0, got.Seccomp != "none", got.Cgroup != "none"}
			for i, layer := range layers {
				if want := layer != waived && (layer != "cgroup" || c.HasCgroup()); on[i] != want {
					t.Errorf("--without %s gives %+v", waived, got)
				}
			}
		}
	})
}
