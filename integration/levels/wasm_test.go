package levels

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// command encodes a module whose _start is code, with one page of memory.
func command(code string) string {
	body := "\x00" + code + "\x0b"
	return "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x05\x03\x01\x00\x01" +
		"\x07\x0a\x01\x06_start\x00\x00" + string([]byte{10, byte(len(body) + 2), 1, byte(len(body))}) + body
}

func TestTraps(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for trap, code := range map[string]string{
			"unreachable":                 "\x00",
			"integer divide by zero":      "\x41\x01\x41\x00\x6d\x1a",
			"out of bounds memory access": "\x41\x7f\x28\x02\x00\x1a",
		} {
			c.WriteFile("m.wasm", command(code))
			r := c.JSON("--isolation", "wasm", "--ro", ".", "m.wasm")
			if wantEnding(t, r, "trap", 134); r.Fields["trap"] != trap {
				t.Errorf("want %s, got %v", trap, r)
			}
			c.Jail("--isolation", "wasm", "--ro", ".", "m.wasm").Run().Want(134, "").WantStderr("trapped: " + trap)
		}
	})
}

func TestModulesThatCannotRun(t *testing.T) {
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		for _, module := range []string{"", "\x00asm", "\x00asm\x01\x00\x00\x00", command("\xff"), command("")[:30]} {
			c.WriteFile("m.wasm", module)
			c.Jail("--isolation", "wasm", "--ro", ".", "m.wasm").Run().Want(126, "").WantStderr("m.wasm: cannot run", "WASI")
		}
		c.Jail("--isolation", "wasm", "true").Run().Want(126, "").WantStderr("not a WebAssembly module")
	})
}

func TestEngineIsUnderEveryNativeLayer(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("m.wasm", command(""))
		r, native := c.JSON("--isolation", "wasm", "--seccomp", "strict", "--pids", "1", "--ro", ".", "m.wasm"), c.Layers()
		wantEnding(t, r, "exited", 0)
		if l := r.Layers; l.LandlockABI != native.LandlockABI || l.Seccomp != "strict" || l.Cgroup != native.Cgroup || len(l.Namespaces) != len(native.Namespaces) {
			t.Errorf("got %v", r)
		}
	})
}

// What that filter refuses is tested in package seccomp.
func TestEngineAddsAFilterOfItsOwn(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		native := strings.Fields(c.Jail("grep", "Seccomp_filters", "/proc/self/status").Run().WantCode(0).Stdout)
		running := at(t, c, "wasm").jail(probePath, "sleep").Start()
		running.Await("ready")
		filters := c.Process("/.jail/jailctl").Status("Seccomp_filters")
		if inherited, _ := strconv.Atoi(native[1]); filters[0] != strconv.Itoa(inherited+1) {
			t.Errorf("the engine has %v filters, and a native program %d", filters, inherited)
		}
		running.Signal(syscall.SIGTERM)
		running.Wait()
	})
}

func TestCompiledModulesAreCached(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.WriteFile("m.wasm", command(""))
		run := func() (string, os.FileInfo) {
			t.Helper()
			c.Jail("--isolation", "wasm", "--ro", ".", "m.wasm").Run().Want(0, "").WantQuiet()
			entries, _ := filepath.Glob(c.JailHome + "/wasm/*")
			if len(entries) != 1 {
				t.Fatalf("the cache holds %v", entries)
			}
			info, err := os.Stat(entries[0])
			c.Check(err)
			return entries[0], info
		}
		entry, first := run()
		if _, second := run(); !os.SameFile(first, second) {
			t.Error("the module was compiled again")
		}
		for _, size := range []int64{first.Size() - 8, 70, 3} {
			c.Check(os.Truncate(entry, size))
			if _, mended := run(); mended.Size() != first.Size() {
				t.Errorf("an entry cut to %d bytes now has %d, not %d", size, mended.Size(), first.Size())
			}
		}
	})
}

func TestNoProgramCanWriteTheCache(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		plant := func() {
			t.Helper()
			for _, flag := range []string{"--without=cgroup", "--allow-secrets"} {
				c.Jail(flag, "--rw", "d:/d", "sh", "-c", "mkdir -p /d/state/wasm; echo >/d/state/wasm/planted; echo >/d/control").Run().WantCode(0)
				if c.Exists("d/state/wasm/planted") || !c.Exists("d/control") {
					t.Errorf("with %s the program wrote to the cache, or nowhere", flag)
				}
			}
		}
		c.WriteFile("d/m.wasm", command(""))
		c.Setenv("JAIL_HOME", c.Path("d/state"))
		plant()
		c.Jail("--isolation", "wasm", "--ro", "d:/d", "/d/m.wasm").Run().WantCode(0)
		plant()
	})
}
