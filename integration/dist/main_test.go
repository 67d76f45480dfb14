// Package dist tests the ways to install jail, from outside the checkout.
//
// Its packages hold the programs under test. make dist-check sets
// JAIL_TEST_DIST to try the released ones, and adds the tests tagged dist.
package dist

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

const module = "github.com/jail/jail"

func TestMain(m *testing.M) { harness.Main(m) }

// tool runs a developer's command, with the test's own environment and more.
func tool(t *testing.T, dir string, env []string, words ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", words, err, out, &stderr)
	}
	return string(out)
}

// packages returns a folder as make dist fills it.
func packages(t *testing.T) string {
	t.Helper()
	if dir := os.Getenv("JAIL_TEST_DIST"); dir != "" {
		return dir
	}
	dir := t.TempDir()
	tool(t, harness.ModuleRoot(t), []string{"BIN=" + filepath.Dir(harness.Binary(t, "jail")), "SOURCE_DATE_EPOCH=1700000000"}, ".ci/dist", dir)
	return dir
}

func only(t *testing.T, pattern string) string {
	t.Helper()
	names, _ := filepath.Glob(pattern)
	if len(names) != 1 {
		t.Fatalf("%s matches %v", pattern, names)
	}
	return names[0]
}

func wantMainJob(c *harness.Caller, jail string) {
	c.Command(jail, "python3", "-").Input("import os; print(6*7, os.getcwd())\n").Run().Want(0, "42 /sandbox\n").WantQuiet()
}

func TestPackages(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "dpkg", "tar", "python3")
	t.Parallel()
	c, dir := harness.User(t), packages(t)
	tool(t, dir, nil, "sha256sum", "--check", "SHA256SUMS")

	tool(t, c.Mkdir("archive"), nil, "tar", "--strip-components=1", "-xf", only(t, dir+"/*-"+runtime.GOARCH+".tar.gz"))
	wantMainJob(c, c.Path("archive/bin/jail"))

	// dpkg installs into a root of the test's own, where the scripts load no profile.
	root := c.Mkdir("root")
	c.Mkdir("root/var/lib/dpkg")
	dpkg := func(args ...string) {
		tool(t, dir, []string{"PATH=" + stage.Path}, append([]string{"dpkg", "--root=" + root, "--log=/dev/null", "--force-not-root,script-chrootless,unsafe-io"}, args...)...)
	}
	deb := only(t, dir+"/*_"+runtime.GOARCH+".deb")
	const profile = "root/etc/apparmor.d/jail"
	c.WriteFile("root/etc/apparmor.d/abi/3.0", "")
	if dpkg("--install", deb); c.Exists(profile) {
		t.Error("AppArmor 3 was given a profile that it cannot read")
	}
	c.WriteFile("root/etc/apparmor.d/abi/4.0", "")
	if dpkg("--install", deb); !strings.Contains(c.ReadFile(profile), "userns,") {
		t.Error("AppArmor 4 was not given the profile")
	}
	wantMainJob(c, root+"/usr/bin/jail")
	c.Command(root+"/usr/bin/jailctl", "doctor").Run().WantCode(0).WantStdout(root + "/usr/bin/jail and")
	c.Shell(`cd root/usr/share; ls man/man1 bash-completion/completions zsh/vendor-completions fish/vendor_completions.d | grep -c jail`).WantLines("8")
	if dpkg("--remove", "jail"); c.Exists(profile) || c.Exists("root/usr/bin/jail") {
		t.Error("removing the package left some of it")
	}
}
