package guest

import (
	"os/exec"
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

func TestFirecrackerStandIn(t *testing.T) {
	needOtherHosts(t)
	harness.GuestKernel(t)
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
