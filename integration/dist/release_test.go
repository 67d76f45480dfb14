//go:build dist

package dist

import (
	"debug/elf"
	"os"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestReleaseIsStaticAndWhole(t *testing.T) {
	c := harness.Self(t)
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		tool(t, c.Dir, nil, "dpkg-deb", "-x", only(t, packages(t)+"/*_"+arch+".deb"), arch)
		for _, name := range []string{"jail", "jailctl"} {
			program, err := elf.Open(c.Path(arch + "/usr/bin/" + name))
			c.Check(err)
			if program.Machine != machine || program.Section(".interp") != nil {
				t.Errorf("%s for %s is for %v, or is not static", name, arch, program.Machine)
			}
			program.Close()
		}
		if built := tool(t, c.Dir, nil, "go", "version", "-m", arch+"/usr/bin/jailctl"); !strings.Contains(built, "libseccomp-golang") {
			t.Errorf("jailctl for %s has no libseccomp:\n%s", arch, built)
		}
	}
}

// The second build has another folder, umask, time zone and file times. Set
// JAIL_TEST_COLD to give it an empty build cache too.
func TestReleaseIsReproducible(t *testing.T) {
	epoch := os.Getenv("SOURCE_DATE_EPOCH")
	if epoch == "" {
		epoch = strings.TrimSpace(tool(t, harness.ModuleRoot(t), nil, "git", "log", "-1", "--format=%ct"))
	}
	env := []string{"SOURCE_DATE_EPOCH=" + epoch, "TZ=Asia/Tokyo"}
	if os.Getenv("JAIL_TEST_COLD") != "" {
		env = append(env, "GOCACHE="+t.TempDir())
	}
	again := publish(t)
	tool(t, again, env, "bash", "-c", "umask 077 && chmod -R go= . && make dist")
	tool(t, again+"/dist", nil, "sha256sum", "--check", packages(t)+"/SHA256SUMS")
}
