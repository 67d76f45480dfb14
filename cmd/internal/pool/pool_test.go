package pool_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

func wantError(t *testing.T, what string, err, wanted error) {
	t.Helper()
	if !errors.Is(err, wanted) {
		t.Errorf("%s: got %v, want %v", what, err, wanted)
	}
}

func second[T any](_ T, err error) error { return err }

func TestThePoolIsBounded(t *testing.T) {
	p := newPool(t, nsjail.Policy{})
	for _, spec := range []pool.Spec{{Image: "absent"}, {Snapshot: "absent"}, {Snapshot: "last"}, {Image: "../x"}} {
		wantError(t, fmt.Sprint(spec), second(p.Create(t.Context(), spec)), pool.ErrNoTemplate)
	}
	wantError(t, "a bad network", second(p.Create(t.Context(), pool.Spec{Network: pool.Network{Deny: []string{"a.test"}}})), pool.ErrInvalid)
	for range 4 {
		create(t, p, pool.Spec{})
	}
	wantError(t, "a fifth", second(p.Create(t.Context(), pool.Spec{})), pool.ErrFull)
	first := p.List()[0]
	want(t, "Get", p.Get(first.ID), first)
	first.Kill()
	want(t, "Get after Kill", p.Get(first.ID), nil)
	wantError(t, "Start after Kill", second(first.Start(t.Context(), bash(":"))), pool.ErrEnded)
	create(t, p, pool.Spec{})
	p.Close()
	want(t, "sandboxes after Close", len(p.List()), 0)
	wantError(t, "Create after Close", second(p.Create(t.Context(), pool.Spec{})), pool.ErrClosed)
}

func TestExpiry(t *testing.T) {
	p := newPool(t, nsjail.Policy{})
	<-create(t, p, pool.Spec{Lifetime: time.Millisecond}).Done()
	s := create(t, p, pool.Spec{Lifetime: time.Hour, OnExpiry: pool.Pause})
	s.SetDeadline(time.Now())
	eventually(t, "it is paused", s.Paused)
	want(t, "resumed", must(s.Resume(time.Time{})), true)
	want(t, "resumed again", must(s.Resume(time.Now())), false)
	want(t, "a command", output(t, s, bash("echo on")), "on")
}

const counter = `for ((i = 1; i < 6000; i++)); do echo $i >>count; echo tick; sleep 0.01; done`

func TestPauseSnapshotAndFork(t *testing.T) {
	p := newPool(t, nsjail.Policy{})
	s := create(t, p, pool.Spec{})
	output(t, s, bash("echo kept >/code/a; mkdir /0; echo too >/0/b"))
	counting := start(t, s, bash(counter))
	readUntil(t, counting.Stdout, "tick")
	defer must(s.Files(false).Watch(t.Context(), "/code", false)).Close() // a process that is not dumpable
	check(t, s.Pause(true))
	wantError(t, "a second pause", s.Pause(true), pool.ErrPaused)
	wantError(t, "a file call", second(s.Files(false).Stat(t.Context(), ".")), pool.ErrPaused)

	countIn := func(s *pool.Sandbox) string { return output(t, s, bash("tail -1 /home/user/count")) }
	check(t, s.Snapshot("paused"))
	time.Sleep(100 * time.Millisecond)
	forks, errs := p.Fork(t.Context(), s, make([]pool.Spec, 2))
	check(t, errors.Join(errs...))
	frozenAt := countIn(create(t, p, pool.Spec{Snapshot: "paused"}))
	want(t, "the count in a later fork", countIn(forks[0]), frozenAt)
	want(t, "a fork", output(t, forks[1], bash("whoami; pwd; cat /code/a /0/b; rm count")), "user\n/home/user\nkept\ntoo")
	want(t, "the other fork", countIn(forks[0]), frozenAt)

	must(s.Resume(time.Time{}))
	eventually(t, "it counts on", func() bool { return countIn(s) != frozenAt })
	check(t, s.Pause(false))
	want(t, "the counter's end", must(counting.Wait()).Signal, "SIGKILL")
	must(s.Resume(time.Time{}))
	want(t, "the files", output(t, s, bash("cat /code/a")), "kept")

	last := start(t, s, bash("exec sleep 60"))
	check(t, s.Pause(true))
	s.Kill()
	wantError(t, "a command of a killed sandbox", second(last.Wait()), pool.ErrEnded)
	want(t, "the session's status", must(s.Wait()).Status, nsjail.StatusExited)
}

// holdPaused is a server with a paused sandbox, in which a process has the given name.
func holdPaused(args []string) error {
	s := must(must(pool.New(pool.Config{Max: 1, Hosted: true})).Create(context.Background(), pool.Spec{}))
	p := must(s.Start(context.Background(), pool.Command{Args: []string{"bash", "-c", "echo; sleep 60; :", args[0]}}))
	must(p.Stdout.Read(make([]byte, 1)))
	fmt.Println("paused", s.Pause(true))
	return second(io.ReadAll(os.Stdin))
}

func TestKillingTheServerEndsAPausedSandbox(t *testing.T) {
	name := fmt.Sprint("held-by-", os.Getpid())
	server := exec.Command(must(os.Executable()), "internal", nsjail.Version, "hold", name)
	stdin, stdout := must(server.StdinPipe()), must(server.StdoutPipe())
	defer stdin.Close()
	check(t, server.Start())
	readUntil(t, stdout, "paused <nil>")
	alive := func() bool {
		for _, file := range must(filepath.Glob("/proc/[0-9]*/cmdline")) {
			if line, _ := os.ReadFile(file); strings.HasSuffix(string(line), "; :\x00"+name+"\x00") {
				return true
			}
		}
		return false
	}
	want(t, "alive while paused", alive(), true)
	check(t, server.Process.Kill())
	_ = server.Wait()
	eventually(t, "the process has gone", func() bool { return !alive() })
}

func TestMetrics(t *testing.T) {
	s := newSandbox(t, nsjail.Policy{})
	before := must(s.Metrics())
	output(t, s, bash(`head -c 8M /dev/zero >big; while :; do for ((i = 0; i < 99999; i++)); do :; done; times >t; [[ $(<t) == 0m0.0* ]] || break; done`))
	check(t, s.Pause(true))
	after := must(s.Metrics())
	if after.CPUTime-before.CPUTime < 50*time.Millisecond || after.DiskBytes-before.DiskBytes < 8<<20 || after.MemoryBytes < 7<<20 || after.CacheBytes < 7<<20 {
		t.Errorf("the metrics went from %+v to %+v", before, after)
	}
}

func TestSandboxesLeaveNothing(t *testing.T) {
	p := newPool(t, nsjail.Policy{})
	cycle := func() {
		s := create(t, p, pool.Spec{Lifetime: time.Hour})
		output(t, s, bash("true"))
		must(s.Files(false).Watch(context.Background(), ".", true)).Close()
		must(s.Files(false).Stat(context.Background(), "."))
		_, _ = s.Dial(t.Context(), 9000)
		_, _ = s.Start(t.Context(), pool.Command{Args: []string{"absent"}, Stdin: true})
		check(t, s.Pause(true))
		s.Kill()
	}
	count := func() [2]int { return [2]int{runtime.NumGoroutine(), len(must(os.ReadDir("/proc/self/fd")))} }
	cycle()
	before := count()
	for range 5 {
		cycle()
	}
	defer func() { t.Log("goroutines and descriptors:", before, count()) }()
	eventually(t, "nothing has grown", func() bool { now := count(); return now[0] <= before[0] && now[1] <= before[1] })
}
