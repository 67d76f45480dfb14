package sessions

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jail/jail/integration/internal/harness"
	"github.com/jail/jail/nsjail"
)

// asCaller is set when this program runs again, as one of the harness's callers.
const asCaller = "JAIL_TEST_AS_CALLER"

func TestLibrary(t *testing.T) {
	if os.Getenv(asCaller) != "" {
		t.Run("commands", libraryCommands)
		t.Run("endings", libraryEndings)
		t.Run("changes", libraryChanges)
		t.Run("leaks", libraryLeaks)
		return
	}
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		self, err := os.ReadFile("/proc/self/exe")
		c.Check(err)
		c.Setenv(asCaller, "1")
		c.Setenv("TMPDIR", c.Dir)
		c.Command(c.WriteFile("test", string(self)), "-test.run=^TestLibrary$").Run().Want(0, "PASS\n")
	})
}

func open(ctx context.Context, t *testing.T, policy nsjail.Policy) *nsjail.Session {
	t.Helper()
	s, err := nsjail.StartSession(ctx, &nsjail.Cmd{Policy: policy})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = s.Close() })
	return s
}

func wantOutput(t *testing.T, s *nsjail.Session, script, want string) {
	t.Helper()
	if r, err := s.Command(t.Context(), "sh", "-c", script).Run(); err != nil || r.Stdout != want {
		t.Errorf("%s: got %+v, %v; want %q", script, r, err, want)
	}
}

func libraryCommands(t *testing.T) {
	s := open(t.Context(), t, nsjail.Policy{Timeout: time.Hour})
	// Neither of a pair can end unless the other is running.
	wantOutput(t, s, "mkfifo 0 1 2 3", "")
	var all sync.WaitGroup
	for i := range 4 {
		all.Go(func() { wantOutput(t, s, fmt.Sprint("cat ", i), fmt.Sprintln(i)) })
		all.Go(func() { wantOutput(t, s, fmt.Sprint("echo ", i, " >", i), "") })
	}
	all.Wait()

	wider := s.Command(t.Context(), "true")
	wider.Policy.Timeout = nsjail.Unlimited
	if r, err := wider.Run(); err == nil || r.ExitCode != 125 || !strings.Contains(r.Error, "--timeout") {
		t.Errorf("a wider policy: %+v, %v", r, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancelled := s.Command(ctx, "sleep", "600")
	_ = cancelled.Start()
	cancel()
	if r, err := cancelled.Wait(); r.Status != nsjail.StatusCancelled || !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %+v, %v", r, err)
	}
	wantOutput(t, s, "ls", "0\n1\n2\n3\n")
}

func libraryEndings(t *testing.T) {
	for _, want := range []nsjail.Status{nsjail.StatusExited, nsjail.StatusCancelled} {
		ctx, cancel := context.WithCancel(t.Context())
		s := open(ctx, t, nsjail.Policy{})
		running := s.Command(t.Context(), "sleep", "600")
		if err := running.Start(); err != nil {
			t.Fatal(err)
		}
		if want == nsjail.StatusCancelled {
			cancel()
			_, _ = s.Wait()
		}
		if r, err := s.Close(); r.Status != want || r.ID != s.ID() || (err != nil) != (want == nsjail.StatusCancelled) {
			t.Errorf("want %s, got %+v, %v", want, r, err)
		}
		cancel()
		if _, err := running.Wait(); err == nil {
			t.Error("a command outlived its session")
		}
		if _, err := s.Command(t.Context(), "true").Run(); err == nil || !strings.Contains(err.Error(), "ended") {
			t.Errorf("a command after the end: %v", err)
		}
	}
}

func libraryChanges(t *testing.T) {
	dir := t.TempDir()
	s := open(t.Context(), t, nsjail.Policy{CopyOnWrite: []nsjail.Share{{Source: dir, Target: "/p"}}})
	for i, name := range []string{"a", "b"} {
		wantOutput(t, s, "echo >/p/"+name, "")
		if changes, err := s.Changes(); err != nil || len(changes) != i+1 || changes[i] != (nsjail.Change{Kind: "added", Path: dir + "/" + name}) {
			t.Errorf("after writing %s: %v, %v", name, changes, err)
		}
	}
	if r, err := s.Close(); err != nil || len(r.Changes) != 2 {
		t.Errorf("at the end: %+v, %v", r, err)
	}
}

func libraryLeaks(t *testing.T) {
	s := open(t.Context(), t, nsjail.Policy{})
	descriptors := func() int {
		entries, _ := os.ReadDir("/proc/self/fd")
		return len(entries)
	}
	before := descriptors()
	for range 30 {
		wantOutput(t, s, "true &", "")
		_, _ = s.Command(t.Context(), "no-such-program").Run()
	}
	harness.Eventually(t, "descriptors to be closed", func() bool {
		wantOutput(t, s, "true", "")
		return descriptors() < before+25
	})
}
