package hosts

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/integration/internal/fault"
	"github.com/jail/jail/integration/internal/harness"
)

type finding struct {
	Name, Detail, Fix string
	OK, Untested      bool
}

func examine(t *testing.T, cmd *harness.Cmd, code int) map[string]finding {
	t.Helper()
	findings := map[string]finding{}
	for _, found := range harness.Decode[struct{ Checks []finding }](t, cmd.Run().WantCode(code).Stdout).Checks {
		findings[found.Name] = found
	}
	return findings
}

func TestDoctorAgreesWithJail(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		findings := examine(t, c.Ctl("doctor", "--json"), 0)
		for _, name := range []string{"namespaces", "overlay", "proc", "landlock", "seccomp", "programs"} {
			if !findings[name].OK {
				t.Errorf("%s: %+v", name, findings[name])
			}
		}
		if got := findings["landlock"].Detail; !strings.HasPrefix(got, "ABI "+strconv.Itoa(c.Layers().LandlockABI)) {
			t.Errorf("got %q, and jail has %+v", got, c.Layers())
		}
		if got := findings["cgroup"]; got.OK != c.HasCgroup() || got.OK == (got.Fix != "") {
			t.Errorf("got %+v, and jail has %+v", got, c.Layers())
		}
		if !testing.Short() {
			c.Ctl("doctor").Run().WantCode(0).WantStdout("ok    landlock", "jail runs here")
		}
	})
}

// A host is simulated by a script in a private mount namespace, and by a filter.
type host struct {
	name   string
	script string
	rules  []fault.Rule
	// userOnly hosts are made in a user namespace, or restrict only ordinary users.
	userOnly bool

	lack, fix, waiver string
}

func (h host) command(c *harness.Caller, words ...string) *harness.Cmd {
	if h.rules != nil {
		words = append(fault.Wrapper(c, h.rules...), words...)
	}
	if h.script != "" {
		unshare := []string{"unshare", "--mount"}
		if c.UID != 0 {
			unshare = append(unshare, "--map-root-user")
		}
		words = slices.Concat(unshare, []string{"sh", "-ec", h.script + `; exec "$@"`, "sh"}, words)
	}
	return c.Command(words[0], words[1:]...)
}

// fakeSysctl covers the kernel's settings with a file; it changes none.
func fakeSysctl(name, value string) string {
	return "mount -t tmpfs fake /proc/sys/kernel; echo " + value + " >/proc/sys/kernel/" + name
}

func hosts() []host {
	noUserNamespaces := func(errno unix.Errno) []fault.Rule {
		return []fault.Rule{
			{Call: unix.SYS_CLONE, AnyBit: unix.CLONE_NEWUSER, Errno: errno},
			{Call: unix.SYS_UNSHARE, Errno: errno},
			{Call: unix.SYS_CLONE3, Errno: unix.ENOSYS},
		}
	}
	maskedUbuntu := fakeSysctl("apparmor_restrict_unprivileged_userns", "1")
	// The kernel allows a fresh /proc as long as a whole one is mounted somewhere.
	ubuntu := "mkdir -p whole; mount --rbind /proc whole; " + maskedUbuntu
	const profile = "apparmor_parser -r /etc/apparmor.d/jail"
	return []host{
		{name: "masked proc", script: "mount --bind /dev/null /proc/uptime", lack: "proc", fix: "systempaths=unconfined", waiver: "namespaces"},
		{name: "masked proc on Ubuntu", script: maskedUbuntu, userOnly: true, lack: "proc", fix: "unmask=ALL", waiver: "namespaces"},
		{name: "a container's filter", rules: noUserNamespaces(unix.EPERM), lack: "namespaces", fix: "seccomp=unconfined", waiver: "namespaces"},
		{name: "Podman's filter", rules: []fault.Rule{{Call: unix.SYS_SETHOSTNAME, Errno: unix.EPERM}}, lack: "namespaces", fix: "seccomp=unconfined", waiver: "namespaces"},
		{name: "Docker on Ubuntu", script: ubuntu, rules: noUserNamespaces(unix.EPERM), userOnly: true, lack: "namespaces", fix: "apparmor=jail", waiver: "namespaces"},
		{name: "Podman on Ubuntu", script: ubuntu, rules: []fault.Rule{{Call: unix.SYS_SETHOSTNAME, Errno: unix.EPERM}}, userOnly: true,
			lack: "namespaces", fix: "seccomp=unconfined", waiver: "namespaces"},
		{name: "an initramfs", rules: []fault.Rule{{Call: unix.SYS_PIVOT_ROOT, Errno: unix.EINVAL}}, lack: "namespaces", fix: "switch_root", waiver: "namespaces"},
		{name: "no mounting", rules: []fault.Rule{{Call: unix.SYS_MOUNT, Errno: unix.EACCES}}, lack: "namespaces", fix: "apparmor=unconfined", waiver: "namespaces"},
		{name: "user namespaces off", script: fakeSysctl("unprivileged_userns_clone", "0"), rules: noUserNamespaces(unix.EPERM), userOnly: true,
			lack: "namespaces", fix: "kernel.unprivileged_userns_clone=1", waiver: "namespaces"},
		// Each user namespace has this setting for itself.
		{name: "user namespaces exhausted", script: "echo 0 >/proc/sys/user/max_user_namespaces", userOnly: true,
			lack: "namespaces", fix: "user.max_user_namespaces=", waiver: "namespaces"},
		{name: "Ubuntu at clone", script: ubuntu, rules: noUserNamespaces(unix.EACCES), userOnly: true, lack: "namespaces", fix: profile, waiver: "namespaces"},
		{name: "Ubuntu at uid_map", script: ubuntu, rules: []fault.Rule{{Call: unix.SYS_WRITE, Errno: unix.EPERM, Nth: 1, Files: []string{"uid_map"}}}, userOnly: true,
			lack: "namespaces", fix: profile, waiver: "namespaces"},
		{name: "Ubuntu at the first capability", script: ubuntu, rules: []fault.Rule{{Call: unix.SYS_SETHOSTNAME, Errno: unix.EPERM}}, userOnly: true,
			lack: "namespaces", fix: profile, waiver: "namespaces"},
		{name: "Ubuntu at loopback", script: ubuntu, rules: []fault.Rule{{Call: unix.SYS_IOCTL, Errno: unix.EPERM, Arg: 1, AnyBit: unix.SIOCSIFFLAGS & 0x8000}}, userOnly: true,
			lack: "namespaces", fix: profile, waiver: "namespaces"},
		{name: "no overlay", rules: []fault.Rule{{Call: unix.SYS_MOUNT, Errno: unix.ENODEV, Nth: 3}}, lack: "overlay", fix: "modprobe overlay", waiver: "namespaces"},
		{name: "no Landlock", rules: []fault.Rule{{Call: unix.SYS_LANDLOCK_CREATE_RULESET, Errno: unix.ENOSYS}}, lack: "landlock", fix: "lsm=", waiver: "landlock"},
		{name: "Landlock off", rules: []fault.Rule{{Call: unix.SYS_LANDLOCK_CREATE_RULESET, Errno: unix.EOPNOTSUPP}}, lack: "landlock", fix: "lsm=", waiver: "landlock"},
		{name: "no seccomp", rules: []fault.Rule{{Call: unix.SYS_SECCOMP, Errno: unix.EINVAL}}, lack: "seccomp", fix: "CONFIG_SECCOMP_FILTER", waiver: "seccomp"},
	}
}

func TestHostsThatLackALayer(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "mount")
	t.Parallel()
	for _, h := range hosts() {
		t.Run(h.name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				if c.UID == 0 && h.userOnly {
					return
				}
				jail, jailctl := harness.Binary(t, "jail"), harness.Binary(t, "jailctl")
				refusal := h.command(c, jail, "echo", "ran").Run().WantRefusal(h.fix, "--without "+h.waiver)
				h.command(c, jail, "--without", h.waiver, "echo", "ran").Run().Want(0, "ran\n")

				findings := examine(t, h.command(c, jailctl, "doctor", "--json"), 1)
				lack := findings[h.lack]
				if lack.OK || lack.Fix == "" || !strings.Contains(refusal.Stderr, lack.Detail+"; "+lack.Fix) {
					t.Errorf("doctor found %+v, and jail said %s", lack, refusal.Stderr)
				}
				for _, other := range []string{"landlock", "seccomp"} {
					if other != h.lack && !findings[other].OK {
						t.Errorf("one lack hid %+v", findings[other])
					}
				}
			})
		})
	}
}

func TestRefusedClone3CostsNoLayer(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for _, errno := range []unix.Errno{unix.ENOSYS, unix.EPERM} {
			h := host{rules: []fault.Rule{{Call: unix.SYS_CLONE3, Errno: errno}}}
			r := h.command(c, harness.Binary(t, "jail"), "--json", "-m", "32M", "dd", "if=/dev/zero", "of=/dev/null", "bs=96M", "count=400").Run().Result()
			if want := c.Layers(); r.Status != "memory" || r.Layers.Cgroup != want.Cgroup || r.Layers.Seccomp != want.Seccomp {
				t.Errorf("with %v got %v", errno, r)
			}
		}
	})
}

func TestNoFallbackWithoutLandlockEither(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.User(t)
	h := host{rules: []fault.Rule{{Call: unix.SYS_CLONE, AnyBit: unix.CLONE_NEWUSER, Errno: unix.EPERM}, {Call: unix.SYS_LANDLOCK_CREATE_RULESET, Errno: unix.ENOSYS}}}
	findings := examine(t, h.command(c, harness.Binary(t, "jailctl"), "doctor", "--json"), 1)
	if findings["namespaces"].OK || findings["fallback"].OK || !strings.Contains(findings["landlock"].Fix, "lsm=") || !findings["proc"].Untested {
		t.Errorf("got %+v", findings)
	}
	h.command(c, harness.Binary(t, "jailctl"), "selftest").Run().Want(125, "").WantStderr("forbids user namespaces")
}
