package harness

import (
	"debug/elf"
	"strings"
	"testing"
)

// NeedLibseccomp skips the test unless jailctl can compile a seccomp profile. It implies [Long].
func NeedLibseccomp(t testing.TB, c *Caller) {
	t.Helper()
	Long(t)
	profile := c.WriteFile("all.json", `{"defaultAction": "SCMP_ACT_ALLOW"}`)
	if out := c.Jail("--seccomp", profile, "--plan", "true").Run(); strings.Contains(out.Stderr, "no libseccomp") {
		Skip(t, "needs a jailctl with libseccomp, as make test builds")
	}
}

// NeedStatic skips the test unless jailctl can run in a root that has no C library.
func NeedStatic(t testing.TB) {
	t.Helper()
	program, err := elf.Open(Binary(t, "jailctl"))
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if program.Section(".interp") != nil {
		Skip(t, "needs a static jailctl, as make test builds")
	}
}
