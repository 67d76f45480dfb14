package hosts

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	moby "github.com/moby/profiles/seccomp"

	"github.com/jail/jail/integration/internal/harness"
)

const (
	allowAll = `{"defaultAction": "SCMP_ACT_ALLOW"}`
	noMkdir  = `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`
)

func refused(r harness.Result, call string) bool {
	return slices.ContainsFunc(r.Denials, func(d harness.Denial) bool { return d.Kind == "syscall" && strings.HasPrefix(d.What, call) })
}

func TestStrictIsComputationAndFiles(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Jail("--seccomp", "strict", "sh", "-c", "python3 -c 'print(6*7)' >f; sort f | cat").Run().Want(0, "42\n").WantQuiet()
		const listen = "import socket; socket.create_server(('127.0.0.1', 0))"
		c.Jail("python3", "-c", listen).Run().WantCode(0)
		if r := c.JSON("--seccomp", "strict", "python3", "-c", listen); r.ExitCode != 1 || r.Layers.Seccomp != "strict" || !refused(r, "socket") {
			t.Errorf("got %v", r)
		}
	})
}

func TestProfileFile(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		harness.NeedLibseccomp(t, c)
		path := c.WriteFile("none", noMkdir)
		if r := c.JSON("--seccomp", "none", "mkdir", "d"); r.ExitCode != 1 || r.Layers.Seccomp != path || !refused(r, "mkdir") {
			t.Errorf("got %v", r)
		}
		c.WriteFile("none", allowAll)
		c.Jail("--seccomp", "none", "mkdir", "d").Run().WantCode(0)
		c.WriteFile("windows.json", "\ufeff"+strings.ReplaceAll(noMkdir, ", ", ",\r\n"))
		c.Shell(`exits 1 $J --seccomp <(cat windows.json) mkdir d | is_empty`)
	})
}

func TestDockersDefaultProfile(t *testing.T) {
	harness.Need(t, "python3")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		harness.NeedLibseccomp(t, c)
		text, err := json.Marshal(moby.DefaultProfile())
		c.Check(err)
		c.WriteFile("docker.json", string(text))
		c.Jail("--seccomp", "docker.json", "python3", "-c", "import threading; threading.Thread(target=print, args=[42]).start()").Run().Want(0, "42\n").WantQuiet()
		if r := c.JSON("--seccomp", "docker.json", "unshare", "--user", "true"); r.ExitCode != 1 || !refused(r, "unshare") {
			t.Errorf("got %v", r)
		}
	})
}

func TestBadProfilesAreRefused(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	harness.NeedLibseccomp(t, c)
	c.WriteFile("typo.json", strings.Replace(noMkdir, "mkdirat", "mkdirt", 1))
	c.WriteFile("cut.json", noMkdir[:40])
	for name, parts := range map[string][]string{
		"typo.json": {"syscalls[0]", "mkdirt"},
		"cut.json":  nil,
		"strcit":    {"no such file", "strict"},
		".":         {"is a directory"},
		"/dev/zero": {"MiB"},
	} {
		c.Jail("--seccomp", name, "echo", "ran").Run().WantRefusal(append(parts, "--seccomp "+name)...)
	}
	c.Jail("--seccomp", "strict", "--without", "seccomp", "echo", "ran").Run().WantRefusal("contradicts")
}

func TestProfileCache(t *testing.T) {
	t.Parallel()
	c := harness.User(t)
	harness.NeedLibseccomp(t, c)
	cached := func() []string {
		names, _ := filepath.Glob(c.JailHome + "/seccomp/*")
		return names
	}
	if names := cached(); len(names) != 0 {
		t.Fatalf("--plan stored %v", names)
	}
	// With no jailctl beside it, this jail has only the cache.
	alone := c.WriteFile("alone/jail", c.ReadFile(harness.Binary(t, "jail")))
	try := func() harness.Output { return c.Command(alone, "--seccomp", "p.json", "mkdir", "d").Run() }
	c.WriteFile("p.json", noMkdir)
	try().WantRefusal("needs jailctl")
	c.Jail("--seccomp", "p.json", "true").Run().WantCode(0)
	try().WantCode(1).WantStderr("not permitted")

	entry := cached()[0]
	whole := c.ReadFile(entry)
	for _, damaged := range []string{whole[:len(whole)-8], strings.Replace(whole, "jail 0", "jail 9", 1), ""} {
		c.Check(os.WriteFile(entry, []byte(damaged), 0))
		try().WantRefusal("needs jailctl")
	}
	c.Jail("--seccomp", "p.json", "mkdir", "d").Run().WantCode(1)
	c.Check(os.Chmod(entry, 0o666))
	try().WantRefusal("needs jailctl")
}

func TestProgramCannotChooseALaterFilter(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		harness.NeedLibseccomp(t, c)
		c.Setenv("JAIL_HOME", c.Path("w/state"))
		c.WriteFile("w/p.json", allowAll)
		const plant = `echo mine >w/mine; mv w/state w/aside; mkdir -p w/state/seccomp; echo planted >w/state/seccomp/x`
		c.Jail("--allow-secrets", "--rw", ".", "sh", "-c", plant).Run()
		c.Jail("--allow-secrets", "--seccomp", "w/p.json", "--rw", ".", "sh", "-c", plant+"; echo {} >w/p.json").Run()
		if !c.Exists("w/mine") || c.Exists("w/state/seccomp/x") || c.ReadFile("w/p.json") != allowAll {
			t.Errorf("got %v", c.Bash("find w; cat w/p.json").Run())
		}
		c.Jail("--allow-secrets", "--rw", "w/state/seccomp", "true").Run().WantRefusal()
	})
}

func TestNoProfileAllowsSetIDFilesInAShare(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		harness.NeedLibseccomp(t, c)
		c.Mkdir("w")
		c.Jail("--seccomp", c.WriteFile("all.json", allowAll), "sh", "-c", "touch f && chmod u+s f").Run().WantCode(0)
		c.Shell(`exits 1 $J --seccomp all.json --rw w:/w sh -c 'touch /w/f && chmod 640 /w/f && chmod u+s /w/f'; stat -c %a w/f | is 640`)
	})
}
