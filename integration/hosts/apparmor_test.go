package hosts

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/integration/internal/stage"
)

// appArmorParser returns a function that compiles a profile with a Debian
// release's parser, which is unpacked and not installed. It loads nothing.
func appArmorParser(t *testing.T, suite string) func(profile string) (string, error) {
	t.Helper()
	harness.Need(t, "apt-get", "/usr/share/keyrings/debian-archive-keyring.gpg")
	dir, err := stage.Unpack(t.Context(), suite, runtime.GOARCH, "apparmor", "libc6")
	if err != nil {
		harness.Skip(t, "needs Debian's apparmor package: %v", err)
	}
	find := func(pattern string) string {
		for _, prefix := range []string{dir + "/usr/", dir + "/"} {
			if names, _ := filepath.Glob(prefix + pattern); len(names) > 0 {
				return names[0]
			}
		}
		t.Fatalf("%s has no %s", dir, pattern)
		return ""
	}
	loader := find("lib/*-linux-gnu/ld-linux*")
	return func(profile string) (string, error) {
		cmd := exec.CommandContext(t.Context(), loader, "--library-path", filepath.Dir(loader), find("sbin/apparmor_parser"),
			"--config-file=/dev/null", "--skip-kernel-load", "--skip-cache", "--base", dir+"/etc/apparmor.d")
		cmd.Stdin = strings.NewReader(profile)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
}

func TestAppArmorProfile(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.Self(t)
	shipped := c.ReadFile(harness.ModuleRoot(t) + "/cmd/jail/apparmor/jail")
	printed := c.Ctl("doctor", "--apparmor").Run().WantCode(0).Stdout
	if want := strings.Replace(shipped, "/usr/{,local/}bin", filepath.Dir(harness.Binary(t, "jailctl")), 1); printed != want {
		t.Errorf("doctor prints\n%s\nwant\n%s", printed, want)
	}

	t.Run("AppArmor 4 compiles it", func(t *testing.T) {
		parse := appArmorParser(t, "trixie")
		for _, profile := range []string{shipped, printed} {
			if out, err := parse(profile); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		}
		if _, err := parse(strings.Replace(shipped, "userns,", "usernz,", 1)); err == nil {
			t.Error("the parser accepts anything")
		}
	})
	// That is why the installer leaves it out there.
	t.Run("AppArmor 3 compiles all but the rule", func(t *testing.T) {
		parse := appArmorParser(t, "bookworm")
		if _, err := parse(shipped); err == nil {
			t.Error("it compiles the whole")
		}
		if out, err := parse(strings.NewReplacer("abi/4.0", "abi/3.0", "  userns,\n", "").Replace(shipped)); err != nil {
			t.Errorf("%v: %s", err, out)
		}
	})
}
