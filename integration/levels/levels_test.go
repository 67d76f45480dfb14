// Package levels runs the same scenarios at every isolation level.
package levels

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var (
	building sync.Mutex
	built    = map[string][]byte{}
)

// probe returns testdata/probe, built for a GOOS.
func probe(t *testing.T, goos string) []byte {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	if built[goos] == nil {
		name := filepath.Join(t.TempDir(), "probe")
		build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s", "-o", name, "./integration/levels/testdata/probe")
		build.Dir, build.Env = harness.ModuleRoot(t), append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos)
		if goos == "wasip1" {
			build.Env = append(build.Env, "GOARCH=wasm")
		}
		out, err := build.CombinedOutput()
		if err == nil {
			built[goos], err = os.ReadFile(name)
		}
		if err != nil {
			t.Fatalf("build the probe: %v\n%s", err, out)
		}
	}
	return built[goos]
}

// A level is a caller who runs the probe at one level. In scripts, $L is jail
// at that level and $P is the probe.
type level struct {
	*harness.Caller
	name  string
	flags []string
}

const probePath = "/probe"

func at(t *testing.T, c *harness.Caller, name string) level {
	t.Helper()
	goos, flags := "linux", []string{"--isolation", name}
	switch name {
	case "microvm":
		c.UseGuestKernel()
		flags = append(flags, "--vmm", harness.VMM())
	case "gvisor":
		harness.Need(t, "runsc")
	case "wasm":
		goos = "wasip1"
	}
	l := level{c, name, append(flags, "--ro", c.WriteFile("probe", string(probe(t, goos)))+":"+probePath)}
	c.Setenv("L", harness.Binary(t, "jail")+" "+strings.Join(l.flags, " "))
	c.Setenv("P", probePath)
	return l
}

func (l level) jail(args ...string) *harness.Cmd { return l.Jail(slices.Concat(l.flags, args)...) }

func (l level) json(args ...string) harness.Result { return l.JSON(slices.Concat(l.flags, args)...) }

func wantEnding(t *testing.T, r harness.Result, status string, code int, limits ...string) {
	t.Helper()
	if r.Status != status || r.ExitCode != code || !slices.Equal(r.LimitsHit, limits) {
		t.Errorf("want %s, %d and limits %v; got %v", status, code, limits, r)
	}
}

type scenario struct {
	name string
	run  func(*testing.T, level)
}

var scenarios = []scenario{
	{"exit status", func(t *testing.T, l level) {
		l.jail(probePath, "exit", "0").Run().Want(0, "").WantQuiet()
		for _, code := range []int{7, 137} {
			r := l.json(probePath, "exit", fmt.Sprint(code))
			if wantEnding(t, r, "exited", code); r.Layers.Isolation != l.name || r.Limits["pids"] != 512 || r.CPUMS <= 0 {
				t.Errorf("got %v", r)
			}
		}
	}},
	{"cannot run", func(_ *testing.T, l level) {
		l.jail("no-such-program").Run().Want(127, "").WantStderr("no-such-program: not found")
		l.jail("--cpu-time", "1ms", "no-such-program").Run().Want(127, "") // an engine's own start is past that limit
		l.jail("/etc/passwd").Run().Want(126, "").WantStderr("/etc/passwd: cannot run")
		l.jail("-C", "/nowhere", probePath).Run().WantRefusal("/nowhere", "-C")
	}},
	{"arguments", func(_ *testing.T, l level) {
		l.jail(probePath, "args", "", "a b", "\xff\n").Run().Want(0, `["" "a b" "\xff\n"]`+"\n")
	}},
	{"pipeline", func(_ *testing.T, l level) {
		l.Shell(`
			head -c 1000000 /dev/urandom >data
			cat data | $L $P cat 2>/dev/null | cmp - data
			$L $P both 2>&1 | grep -v ^jail: | is 'out 0' 'err 0' 'out 1' 'err 1' 'out 2' 'err 2'
			printf 'abcdef\n' | { $L $P take 2; echo; cat; } | is ab cdef
			printf 'abcdef\n' >file; { read -rn1; $L $P take 2; echo; cat; } <file | is bc def
			exits 141 $L $P flood 9999 | head -c 1 | is y
			echo | { $L $P exit 0; grep -h flags /proc/self/fdinfo/[01] | cut -f2; } | is 00 01`)
	}},
	{"shares", func(t *testing.T, l level) {
		l.WriteFile("r/f", "hello\n")
		l.Mkdir("w")
		l.jail("--ro", "r:/r", "--rw", "w:/w", "-C", "/w", probePath, "copy", "/r/f", "g").Run().Want(0, "").WantQuiet()
		l.jail("--ro", "r:/r", probePath, "write", "/r/f", "changed").Run().WantCode(1)
		if l.ReadFile("w/g") != "hello\n" || l.ReadFile("r/f") != "hello\n" {
			t.Errorf("the copy is %q and the original %q", l.ReadFile("w/g"), l.ReadFile("r/f"))
		}
		if info, err := os.Stat(l.Path("w/g")); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != l.UID {
			t.Errorf("the copy is not the caller's: %v %v", info, err)
		}
	}},
	{"input and output files", func(t *testing.T, l level) {
		l.WriteFile("in/f", "hello\n")
		l.jail("--in", "in", "--out", "out", probePath, "copy", "in/f", "/out/g").Run().Want(0, "").WantQuiet()
		if got := l.ReadFile("out/g"); got != "hello\n" {
			t.Errorf("the output is %q", got)
		}
		for _, share := range [][]string{{"--in", "in"}, {"--cow", "in:/sandbox/in"}} {
			r := l.json(append(share, probePath, "write", "in/f", "changed")...)
			if want := []harness.Change{{Kind: "modified", Path: l.Path("in/f")}}; !slices.Equal(r.Changes, want) || l.ReadFile("in/f") != "hello\n" {
				t.Errorf("%v: got %v", share, r)
			}
		}
	}},
	{"image and log", func(t *testing.T, l level) {
		if l.name != "native" {
			harness.NeedStatic(t)
		}
		l.WriteFile("tree/marker", "image\n")
		l.Shell(`tar -C tree -cf tree.tar .; $JCTL image import small tree.tar`)
		r := l.json("--image", "small", probePath, "read", "/marker")
		if wantEnding(t, r, "exited", 0); r.Stdout != "image\n" {
			t.Errorf("got %v", r)
		}
		l.Ctl("log", "--json", r.ID).Run().WantCode(0).WantStdout(`"isolation":"`+l.name+`"`, `"/marker"`)
	}},
	{"hidden file", func(_ *testing.T, l level) {
		l.WriteFile("d/f", "chirp\n")
		l.jail("--rw", "d:/d", "--hide", "d/f", probePath, "read", "/d/f").Run().Want(0, "")
	}},
	{"wall time", func(t *testing.T, l level) {
		wantEnding(t, l.json("-t", "500ms", probePath, "sleep"), "timeout", 124, "timeout")
		wantEnding(t, l.json("-t", "1ms", probePath, "sleep"), "timeout", 124, "timeout")
	}},
	{"CPU time", func(t *testing.T, l level) {
		wantEnding(t, l.json("--cpu-time", "400ms", probePath, "spin"), "cpu_time", 124, "cpu_time")
	}},
	{"memory", func(t *testing.T, l level) {
		l.jail("-m", "160M", probePath, "exit", "0").Run().Want(0, "")
		wantEnding(t, l.json("-m", "160M", probePath, "hog", "400"), "memory", 137, "memory")
	}},
	{"disk", func(t *testing.T, l level) {
		wantEnding(t, l.json(probePath, "fill", "8"), "exited", 0)
		wantEnding(t, l.json("--disk", "4M", probePath, "fill", "8"), "exited", 1, "disk")
	}},
	{"output cap", func(t *testing.T, l level) {
		r := l.json("--max-output", "10K", probePath, "flood", "9999")
		if wantEnding(t, r, "output", 137, "output"); len(r.Stdout) != 10<<10 || !r.Truncated {
			t.Errorf("got %d bytes, truncated %v", len(r.Stdout), r.Truncated)
		}
	}},
	{"file canary", func(_ *testing.T, l level) {
		canary := l.WriteFile("canary", "chirp\n")
		l.jail("--ro", canary, probePath, "read", canary).Run().Want(0, "chirp\n")
		l.jail(probePath, "read", canary).Run().Want(1, "").WantStderr(canary + " is on the host but not in the sandbox")
		l.Check(os.Symlink(canary, filepath.Join(l.Mkdir("d"), "link")))
		l.jail("--ro", "d:/d", probePath, "read", "/d/link").Run().Want(1, "")
	}},
	{"environment canary", func(t *testing.T, l level) {
		l.Setenv("CANARY", "chirp")
		l.Setenv("PASSED", "on")
		out := l.jail("--env", "PASSED", "--env", "GOGC=77", probePath, "env").Run().WantCode(0).WantStdout("PASSED=on\n", "GOGC=77\n", "HOME=/home/sandbox\n")
		if strings.Contains(out.Stdout, "chirp") || strings.Contains(out.Stdout, "GOMAXPROCS") {
			t.Errorf("got %v", out)
		}
	}},
	{"network canary", func(t *testing.T, l level) {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		l.Check(err)
		defer listener.Close()
		l.jail(probePath, "dial", listener.Addr().String()).Run().WantCode(1).WantStderr("dial tcp")
		// Connections are accepted in order, so the first must be our own.
		own, err := net.Dial("tcp", listener.Addr().String())
		l.Check(err)
		defer own.Close()
		first, err := listener.Accept()
		l.Check(err)
		defer first.Close()
		if first.RemoteAddr().String() != own.LocalAddr().String() {
			t.Errorf("%v reached the listener", first.RemoteAddr())
		}
	}},
	{"signal", func(t *testing.T, l level) {
		running := l.jail("--result", "result", probePath, "sleep").Start()
		running.Await("ready")
		running.Signal(syscall.SIGTERM)
		running.Wait()
		r := harness.ParseResult(t, l.ReadFile("result"))
		if wantEnding(t, r, "signaled", 143); r.Signal != "SIGTERM" {
			t.Errorf("got %v", r)
		}
	}},
	{"killed supervisor", func(_ *testing.T, l level) {
		running := l.jail(probePath, "sleep").Start()
		running.Await("ready")
		running.Signal(syscall.SIGKILL)
		running.Wait()
		l.WantNoProcesses()
		l.jail(probePath, "exit", "0").Run().WantCode(0) // which sweeps the cgroup
	}},
}

// withMicroVM adds that level for make test-hosts, since each of its runs is an emulated boot.
func withMicroVM(names ...string) []string {
	if os.Getenv("JAIL_TEST_GUEST") != "" {
		return append(names, "microvm")
	}
	return names
}

func TestScenarios(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	for _, name := range withMicroVM("native", "gvisor", "wasm") {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				all := slices.Concat(scenarios, linuxScenarios)
				if name == "wasm" { // One JAIL_HOME serves every scenario, so that the module is compiled once.
					at(t, c, name).jail(probePath, "exit", "0").Run().WantCode(0)
					all = scenarios
				}
				for _, scenario := range all {
					t.Run(scenario.name, func(t *testing.T) {
						fresh := harness.User(t)
						if c.UID == 0 {
							fresh = harness.Root(t)
						}
						if name == "wasm" {
							fresh.Setenv("JAIL_HOME", c.JailHome)
						}
						scenario.run(t, at(t, fresh, name))
					})
				}
			})
		})
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	c := harness.Self(t)
	c.Jail("--isolation", "chroot", "true").Run().WantRefusal("chroot", "native, gvisor, microvm and wasm")
	c.WriteFile("go.sum", "example.com/m v1.0.0 h1:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=\n")
	for _, option := range [][]string{{"--allow-host", "example.com"}, {"--publish", "8080"}, {"--allow-package", "npm:a"}, {"--allow-packages", "go.sum"}} {
		c.Jail(slices.Concat([]string{"--isolation", "wasm"}, option, []string{"true"})...).Run().WantRefusal("--isolation", option[0])
	}
	c.Ctl("session", "start", "--isolation", "wasm").Run().WantCode(125).WantStderr("--isolation wasm")
	for _, name := range []string{"gvisor", "wasm"} {
		for _, option := range [][]string{{"--trace"}, {"--without", "namespaces"}} {
			c.Jail(slices.Concat([]string{"--isolation", name}, option, []string{"true"})...).Run().WantRefusal("--isolation", option[0])
		}
		c.Jail("--isolation", name, "--ro", "go.sum:/.jail/jailctl", "true").Run().WantRefusal("/.jail")
	}
	c.Jail("--isolation", "gvisor", "--require", "landlock", "true").Run().WantRefusal("--require landlock")
}
