package cgroup

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The test binary doubles as the processes that the tests need.
func TestMain(m *testing.M) {
	if role := os.Getenv("CGROUP_TEST_ROLE"); role != "" {
		if err := play(role); err != nil {
			fmt.Println("error:", err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

func play(role string) error {
	parent, err := Find()
	if err != nil {
		return err
	}
	if role == "sweep" {
		parent.Sweep()
		return nil
	}
	// "supervise": hold a nest with a process in it until stdin closes.
	outer, err := parent.Create(os.Getenv("CGROUP_TEST_ID"), Limits{Pids: 20})
	if err != nil {
		return err
	}
	nest, err := outer.Nest()
	if err != nil {
		return err
	}
	inner, err := nest.Create("inner", Limits{})
	if err != nil {
		return err
	}
	cmd := inside(inner, "echo ready; exec sleep 120")
	cmd.Stdout = os.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = outer.Kill()
	return outer.Remove()
}

func self(role string, env ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(append(os.Environ(), "CGROUP_TEST_ROLE="+role), env...)
	return cmd
}

func skip(t testing.TB, why ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(why...)
	}
	t.Skip(why...)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needParent(t testing.TB) *Parent {
	t.Helper()
	parent, err := Find()
	if err != nil {
		skip(t, "no usable cgroup:", err)
	}
	if lacks := parent.Lacks(); lacks != nil {
		skip(t, "controllers not delegated:", lacks)
	}
	return parent
}

func create(t testing.TB, parent *Parent, l Limits) *Group {
	t.Helper()
	g, err := parent.Create(rand.Text(), l)
	must(t, err)
	t.Cleanup(func() {
		must(t, g.Kill())
		must(t, g.Remove())
	})
	return g
}

// inside prepares a shell that enters g through its join descriptors.
func inside(g *Group, script string) *exec.Cmd {
	_, joins := g.Entry()
	cmd := exec.Command("/bin/sh", "-c", "")
	for i, fd := range joins {
		syscall.ForkLock.RLock()
		copied, _ := syscall.Dup(fd)
		syscall.CloseOnExec(copied)
		syscall.ForkLock.RUnlock()
		cmd.ExtraFiles = append(cmd.ExtraFiles, os.NewFile(uintptr(copied), "join"))
		cmd.Args[2] += fmt.Sprintf("echo 0 >&%d || exit 99; ", 3+i)
	}
	cmd.Args[2] += script
	return cmd
}

// startReady starts cmd and waits for it to print "ready". The rest of its
// output ends only when every process that inherited it has.
func startReady(t testing.TB, cmd *exec.Cmd) io.Reader {
	t.Helper()
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { _ = r.Close() })
	must(t, r.SetDeadline(time.Now().Add(time.Minute)))
	cmd.Stdout = w
	must(t, cmd.Start())
	must(t, w.Close())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	rest := bufio.NewReader(r)
	if line, err := rest.ReadString('\n'); line != "ready\n" {
		t.Fatalf("got %q, %v; want ready", line, err)
	}
	return rest
}

func usage(t testing.TB, g *Group) Usage {
	t.Helper()
	u, err := g.Usage()
	must(t, err)
	return u
}

// folders counts the hierarchies that hold the group name.
func folders(parent *Parent, name string) int {
	n := 0
	for _, h := range parent.hierarchies {
		if _, err := os.Stat(filepath.Join(h.path, name)); err == nil {
			n++
		}
	}
	return n
}

// cgroupDescriptors counts the open folders and control files of the group name.
func cgroupDescriptors(name string) int {
	links, _ := filepath.Glob("/proc/self/fd/*")
	n := 0
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.Contains(target, name) {
			n++
		}
	}
	return n
}
