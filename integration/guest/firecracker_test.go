package guest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

// withStandIn runs jail with the stand-in for Firecracker, on a host that seems to have KVM.
// A sandbox can mount a /proc only while one is in full view, hence the copy.
const withStandIn = `
	mkdir -p proc dev
	mount --rbind /proc proc
	echo 'flags : vmx' >cpuinfo
	mount --bind cpuinfo /proc/cpuinfo
	if ((UID == 0)); then # closed to others, as the real one is
		mount -t tmpfs tmpfs dev
		mknod -m 660 dev/null c 1 3
		mount --bind dev/null /dev/kvm
	else
		mount --bind /dev/null /dev/kvm
	fi
	PATH=$1:$PATH
	shift
	exec setpriv --inh-caps=-all --ambient-caps=-all "$J" --isolation microvm --vmm firecracker "$@"`

// TestFirecracker always tries the stand-in. No distribution packages the real one, so its absence is no skip.
func TestFirecracker(t *testing.T) {
	needOtherHosts(t)
	harness.GuestKernel(t)
	t.Parallel()
	t.Run("stand-in", testStandIn)
	program, err := exec.LookPath("firecracker")
	if err != nil {
		t.Log("only the stand-in was run:", err)
		return
	}
	// QEMU is the judge of KVM, so that a fault in the driver cannot pass for a lack of it.
	tryKVM := func(c *harness.Caller) harness.Output {
		c.UseGuestKernel()
		return c.Jail("--isolation", "microvm", "--vmm", "qemu", "true").Run()
	}
	if out := tryKVM(harness.Self(t)); out.Code != 0 {
		t.Log("only the stand-in was run:", out.Stderr)
		return
	}
	tests := "/^microvm$"
	if out := tryKVM(harness.User(t)); out.Code != 0 {
		t.Log("the real one is run only as root:", out.Stderr)
		tests += "/^root$"
	}
	t.Run("real", func(t *testing.T) { testRealFirecracker(t, program, tests) })
}

// testRealFirecracker runs some tests of the levels, with program first on their PATH.
func testRealFirecracker(t *testing.T, program, tests string) {
	dir, err := stage.TempDir("jail-firecracker-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, stage.CopyProgram(program, dir+"/firecracker"))
	levels := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-count=1", "-run", tests, "../levels")
	levels.Env = append(levels.Environ(), "JAIL_TEST_VMM=firecracker", "JAIL_TEST_RUNSC="+dir, "JAIL_TEST_BIN="+filepath.Dir(harness.Binary(t, "jail")))
	if out, err := levels.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func testStandIn(t *testing.T) {
	harness.Need(t, "/dev/kvm", "unshare", "setpriv")
	programs := harness.Self(t).Mkdir("programs")
	build := exec.CommandContext(t.Context(), "go", "build", "-o", programs+"/firecracker", "../internal/firecracker")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	unpacked := unpack(t, "forky", runtime.GOARCH, "vhost-device-vsock")

	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		kernel, bin := c.UseGuestKernel(), c.Mkdir("bin")
		c.Check(stage.CopyProgram(programs+"/firecracker", bin+"/firecracker"))
		c.Check(stage.CopyProgram(unpacked+"/usr/bin/vhost-device-vsock", bin+"/vhost-device-vsock"))
		jail := func(args ...string) *harness.Cmd {
			unshare := []string{"--mount"}
			if c.UID != 0 {
				unshare = append(unshare, "--map-current-user", "--keep-caps")
			}
			return c.Command("unshare", append(append(unshare, "bash", "-ec", withStandIn, "-", bin), args...)...)
		}

		// Under every layer, the stand-in accepts the configuration and reaches the file server.
		jail("--cpus", "1", "true").Run().WantCode(125).WantStderr("nothing to boot with; vcpu_count=1 root_is_folder=true opens_twice=false")
		if c.UID == 0 {
			return // a boot is slow, and the same for both callers
		}

		// Landlock would keep it from QEMU, with which it boots the guest.
		c.WriteFile("work/in", "from the host\n")
		jail("--without", "landlock", "--ro", bin+":/stand-in", "--rw", "work:/work", "--cpus", "1",
			"sh", "-c", "uname -r; cat - /work/in; head -c 3000000 /dev/zero >/work/out; exit 3").
			Input("from stdin\n").Run().Want(3, kernel.Release+"\nfrom stdin\nfrom the host\n")
		if size := len(c.ReadFile("work/out")); size != 3000000 {
			t.Errorf("the guest wrote %d bytes", size)
		}
	})
}
