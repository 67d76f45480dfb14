package kernels

import (
	"embed"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

//go:embed testdata
var scripts embed.FS

func TestScripts(t *testing.T) { harness.Scripts(t, scripts) }

// The harness's kernel may be an earlier build's import, so this one imports the package afresh.
func TestImportOfDebiansPackage(t *testing.T) {
	t.Parallel()
	c := harness.User(t)
	k := harness.GuestKernel(t)
	c.Setenv("DEB", k.Package)
	c.Setenv("RELEASE", k.Release)
	c.Shell(`
		# An import that is killed leaves no kernel.
		mkfifo slow.deb
		$JCTL kernel import slow.deb &
		exec 3>slow.deb
		head -c 1M "$DEB" >&3
		kill -KILL $!
		exits 137 wait $! 2>/dev/null
		$JCTL kernel ls --json | count -F '"path"' | is 0

		PATH=/nowhere $JCTL kernel import "$DEB" |& is "jailctl: imported $RELEASE, which guests now boot"
		$JCTL kernel ls | awk '$2 == "yes" {print $1, $4}' | is "$RELEASE imported"
		dir=$($JCTL kernel ls --json | grep -oPm1 '"path":"\K[^"]*')
		head -c 4 "$dir/vmlinux" | tail -c 3 | is ELF
		grep -aq "Linux version $RELEASE " "$dir/vmlinux"
		grep -aq "vermagic=$RELEASE " "$dir/modules/vsock.ko"

		printf x | dd of="$dir/vmlinux" seek=5000 bs=1 conv=notrunc status=none
		exits 125 $JCTL kernel ls |& count "is damaged (vmlinux has changed); import it again" | is 1
		$JCTL kernel rm "$RELEASE"
		test ! -e "$dir"
		exits 125 $JCTL kernel rm "$RELEASE" |& count 'jail stores no kernel' | is 1
	`)
}

// An overlay on /usr/lib, and a mount on /boot, make the host look as if the package were installed.
func TestAnInstalledKernelIsFound(t *testing.T) {
	t.Parallel()
	c := harness.Root(t)
	k := harness.GuestKernel(t)
	harness.Need(t, "dpkg-deb", "jq", "/boot")
	c.Setenv("DEB", k.Package)
	c.Setenv("RELEASE", k.Release)
	c.Command("unshare", "--mount", "bash", "-euxo", "pipefail", "-c", `
		dpkg-deb -x "$DEB" root
		lib=root/lib; test -d $lib || lib=root/usr/lib
		mount -t overlay -o "lowerdir=$lib:/usr/lib" overlay /usr/lib
		mount --bind root/boot /boot
		chosen() { $JCTL kernel ls --json | jq -r "select(.chosen).$1"; }
		# No guest boots in that time, which is how KVM that hangs looks.
		doctor() { JAIL_BOOT_TIMEOUT=1ms $JCTL doctor --vmm qemu-tcg; }

		test "$(chosen installed)" = "/boot/vmlinuz-$RELEASE"
		$J --isolation microvm --vmm qemu-tcg --plan true >plan
		grep -qF "will unpack /boot/vmlinuz-$RELEASE" plan
		test ! -e "$JAIL_HOME"

		doctor >found
		grep -qF "ok    vm-kernel   $RELEASE, /boot/vmlinuz-$RELEASE" found
		grep -q 'lack  microvm .* did not boot within 1ms' found
		grep -q 'fix: .*JAIL_BOOT_TIMEOUT' found
		first=$(chosen path)
		test -s "$first/vmlinux"
		doctor >/dev/null
		test "$(chosen path)" = "$first"

		touch "/boot/vmlinuz-$RELEASE" # as an upgrade does
		test "$(chosen path)" = null
	`).Run().WantCode(0)
}

func TestDoctorNamesEachLackOfTheMicroVM(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.UseGuestKernel()
		harness.Need(t, "jq")
		c.Shell(`
			line() { jq -r --arg name "$1" ".checks[] | select(.name == \$name) | $2" found; }
			JAIL_HOME=$PWD/empty $JCTL doctor --vmm bochs --json >found
			line vmm '.ok, .required, (.fix | test("qemu"))' | is false false true
			line kvm '.ok or (.fix | test("gvisor"))' | is true
			line microvm .untested | is true
			if ! compgen -G '/boot/vmlinuz-*-cloud-amd64' >/dev/null; then
				line vm-kernel '.ok, (.fix | test("jailctl kernel import"))' | is false true
			fi

			JAIL_BOOT_TIMEOUT=1ms $JCTL doctor --json >found
			line vm-kernel .ok | is true
			line vmm '.ok, (.detail | test("tcg"))' | is true false
			line microvm .ok | is false
		`)
	})
}
