package pool_test

import (
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/egress"
	"github.com/jail/jail/rootfs/workspace"
)

// TestMain has this program stand in for both jail and jailctl.
func TestMain(m *testing.M) {
	nsjail.Init()
	if len(os.Args) > 3 && os.Args[1] == "internal" {
		job := map[string]func([]string) error{pool.FilesJob: pool.ServeFiles, "gateway": egress.Job, "hold": holdPaused}[os.Args[3]]
		if err := job(os.Args[4:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	home, err := os.MkdirTemp("", "jail-pool-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = workspace.Remove(home) }()
	os.Setenv("JAIL_HOME", home)
	for _, name := range []string{"http_proxy", "https_proxy", "all_proxy", "no_proxy"} {
		os.Unsetenv(name)
		os.Unsetenv(strings.ToUpper(name))
	}
	m.Run()
}

// TestAsAnOrdinaryUser runs the other tests again, where there is also no cgroup.
func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Getuid() != 0 {
		return // they have run as one
	}
	dir := must(os.MkdirTemp("", "jail-pool-"))
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "pool.test")
	check(t, os.Chmod(dir, 0o755))
	check(t, os.WriteFile(program, must(os.ReadFile("/proc/self/exe")), 0o755))
	again := exec.Command(program, "-test.timeout=4m", "-test.run="+strings.TrimPrefix(flag.Lookup("test.run").Value.String(), t.Name()+"|"))
	again.Dir, again.Env = "/", []string{"PATH=/usr/bin:/bin"}
	again.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1234, Gid: 1234}}
	if out, err := again.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %#v, want %#v", what, got, wanted)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > 30*time.Second {
			t.Fatal("waited in vain until " + what)
		}
	}
}

func newPool(t *testing.T, policy nsjail.Policy) *pool.Pool {
	t.Helper()
	p, err := pool.New(pool.Config{Policy: policy, Max: 4, Hosted: true, Say: func(message string) { t.Log(message) }})
	check(t, err)
	t.Cleanup(p.Close)
	return p
}

func create(t *testing.T, p *pool.Pool, spec pool.Spec) *pool.Sandbox {
	t.Helper()
	s, err := p.Create(t.Context(), spec)
	check(t, err)
	return s
}

func newSandbox(t *testing.T, policy nsjail.Policy) *pool.Sandbox {
	t.Helper()
	return create(t, newPool(t, policy), pool.Spec{})
}

func bash(script string) pool.Command { return pool.Command{Args: []string{"bash", "-c", script}} }

func start(t *testing.T, s *pool.Sandbox, command pool.Command) *pool.Process {
	t.Helper()
	p, err := s.Start(t.Context(), command)
	check(t, err)
	t.Cleanup(func() { closeOutputs(p) })
	return p
}

func closeOutputs(p *pool.Process) {
	if p.Stdout.Close(); p.Stderr != nil {
		p.Stderr.Close()
	}
}

// output runs a command to its end, and returns its stdout and then its stderr.
func output(t *testing.T, s *pool.Sandbox, command pool.Command) string {
	t.Helper()
	p := start(t, s, command)
	defer closeOutputs(p)
	text := must(io.ReadAll(io.MultiReader(p.Stdout, p.Stderr)))
	_, err := p.Wait()
	check(t, err)
	return strings.TrimSpace(string(text))
}

// readUntil returns what a stream gives, up to the end of a text.
func readUntil(t *testing.T, r io.Reader, text string) string {
	t.Helper()
	var seen []byte
	for one := make([]byte, 1); !strings.HasSuffix(string(seen), text); seen = append(seen, one...) {
		if _, err := io.ReadFull(r, one); err != nil {
			t.Fatalf("%v before %q, after %q", err, text, seen)
		}
	}
	return string(seen)
}

func needPython(t *testing.T) {
	if _, err := os.Stat("/usr/bin/python3"); err != nil {
		t.Skip("python3 is not installed")
	}
}
