//go:build kvm

package guest

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// underKVM runs in the emulated guest, where it gives /dev/kvm to a group as distributions do.
// Root's sandbox runs as a user outside that group, so the two callers reach it in different ways.
const underKVM = `
	jail=$1 root_home=$2 user_home=$3 kvm=4321
	chown root:$kvm /dev/kvm
	chmod 660 /dev/kvm
	export JAIL_BOOT_TIMEOUT=8m
	run() { "$@" --isolation microvm --vmm qemu --memory 64M uname -r 2>&1; }
	as_user() { JAIL_HOME=$user_home setpriv --reuid=1234 --regid=1234 "$1" "$jail" --without cgroup "${@:2}"; }
	echo "root: $(JAIL_HOME=$root_home run "$jail")"
	echo "member: $(run as_user --groups=$kvm)"
	echo "other: $(run as_user --clear-groups)"`

// TestKVM boots microVMs under KVM, which runs on the SVM of an emulated processor.
// It takes minutes, so only make test-kvm runs it.
func TestKVM(t *testing.T) {
	needOtherHosts(t)
	harness.Need(t, "busybox", "cpio", "xz", "zstd", "mke2fs")
	root, user := harness.Root(t), harness.User(t)
	release := root.UseGuestKernel().Release
	user.UseGuestKernel()
	vmrun, err := filepath.Abs("vmrun")
	must(t, err)

	var out []byte
	for range 3 {
		cmd := exec.CommandContext(t.Context(), vmrun, "bash", "-c", underKVM, "-", harness.Binary(t, "jail"), root.JailHome, user.JailHome)
		cmd.Dir = "/"
		cmd.Env = append(cmd.Environ(), "VMRUN_CPU_MODEL=max", "VMRUN_MODULES=kvm_amd", "VMRUN_CPUS=1", "VMRUN_MEM=2048", "VMRUN_TIMEOUT=1200")
		out, err = cmd.CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != exitFrozen {
			break
		}
		t.Logf("trying again after:\n%s", out)
	}
	t.Logf("%s", out)
	must(t, err)
	for _, want := range []string{"root: " + release + "\n", "member: " + release + "\n", "other: jail: --isolation microvm needs KVM, and cannot open /dev/kvm: permission denied"} {
		if !strings.Contains(string(out), want) {
			t.Errorf("no %q", want)
		}
	}
}
