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
