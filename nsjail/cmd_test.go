package nsjail_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jail/jail/nsjail"
)

func TestMain(m *testing.M) {
	nsjail.Init()
	home, err := os.MkdirTemp("", "jail-home")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(home)
	os.Setenv("JAIL_HOME", home)
	if _, err := nsjail.Command("true").Run(); err != nil && os.Getenv("CI") != "true" {
		fmt.Println("SKIP: package nsjail, since no sandbox starts here:", err)
		return
	}
	m.Run()
}

func openFiles(t *testing.T) int {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}

func TestManyGoroutinesGetTheirOwnResultsAndLeakNothing(t *testing.T) {
	files, goroutines := openFiles(t), runtime.NumGoroutine()
	var group sync.WaitGroup
	for worker := range 16 {
		group.Go(func() {
			for round := range 8 {
				word := fmt.Sprint(worker, "-", round)
				cmd := nsjail.Command("sh", "-c", `cat; echo "$0" >&2; exit $1`, word, fmt.Sprint(round))
				cmd.Stdin = strings.NewReader(word)
				if round == 7 {
					cmd.Policy.Dir = "/no/such/folder"
					if result, err := cmd.Run(); err == nil || result.ExitCode != 125 {
						t.Errorf("a missing folder gave %+v, %v", result, err)
					}
					continue
				}
				result, err := cmd.Run()
				if err != nil || result.Stdout != word || result.Stderr != word+"\n" || result.ExitCode != round {
					t.Errorf("%s: got %+v, %v", word, result, err)
				}
			}
		})
	}
	group.Wait()
	for deadline := time.Now().Add(time.Minute); openFiles(t) > files || runtime.NumGoroutine() > goroutines; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("descriptors went from %d to %d, goroutines from %d to %d", files, openFiles(t), goroutines, runtime.NumGoroutine())
		}
	}
}

func TestOneWriterKeepsTheOrderOfBothStreams(t *testing.T) {
	var both bytes.Buffer
	cmd := nsjail.Command("sh", "-c", "for i in 1 2 3; do echo o$i; echo e$i >&2; done")
	cmd.Stdout, cmd.Stderr = &both, &both
	if _, err := cmd.Run(); err != nil || both.String() != "o1\ne1\no2\ne2\no3\ne3\n" {
		t.Fatalf("got %q, %v", both.String(), err)
	}
}

func TestACancelledContextStartsNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	result, err := nsjail.CommandContext(ctx, "echo", "ran").Run()
	if !errors.Is(err, context.Canceled) || result.Status != nsjail.StatusCancelled || result.Stdout != "" {
		t.Fatalf("got %+v, %v", result, err)
	}
}

func TestSignalReachesTheProgramOnlyWhileItRuns(t *testing.T) {
	cmd := nsjail.Command("sleep", "60")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if result, _ := cmd.Wait(); result.Signal != "SIGTERM" || result.ExitCode != 143 {
		t.Fatalf("got %+v", result)
	}
	if err := cmd.Signal(syscall.SIGTERM); !errors.Is(err, os.ErrProcessDone) {
		t.Fatalf("a signal after the end gave %v", err)
	}
	if _, err := cmd.Run(); err == nil {
		t.Fatal("a Cmd ran twice")
	}
}

func TestALauncherThatIsNotJailIsNamed(t *testing.T) {
	for launcher, want := range map[string]string{"/bin/true": "must be a jail program", "/no/such/jail": "no such file"} {
		cmd := nsjail.Command("true")
		cmd.Launcher = launcher
		if result, err := cmd.Run(); err == nil || !strings.Contains(err.Error(), want) || result.ExitCode != 125 {
			t.Errorf("%s gave %+v, %v", launcher, result, err)
		}
	}
}

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestLostOutputIsAnError(t *testing.T) {
	cmd := nsjail.Command("echo", "precious")
	cmd.Stdout = failingWriter{}
	if result, err := cmd.Run(); !errors.Is(err, syscall.ENOSPC) || result.Status != nsjail.StatusError {
		t.Fatalf("got %+v, %v", result, err)
	}
}
