package fork

import (
	"errors"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs/script"
)

func TestTheFirstFailureEndsTheChildAndNamesItsStep(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	pid, err := Start(0, func(s *script.Script) {
		s.Call(Doing("before"), unix.SYS_WRITE, s.File(writer), "before", 6)
		s.Call(wire.StepChdir.Doing("the bad step"), unix.SYS_CHDIR, "/no/such/folder")
		s.Call(Doing("after"), unix.SYS_WRITE, s.File(writer), "after", 5)
	})
	writer.Close()

	if failure, ok := errors.AsType[*wire.Failure](err); !ok || failure.Step != wire.StepChdir || failure.Text != "the bad step: no such file or directory" || !errors.Is(err, unix.ENOENT) {
		t.Errorf("the error is %v", err)
	}
	if text, _ := io.ReadAll(reader); string(text) != "before" {
		t.Errorf("the child wrote %q", text)
	}
	if _, err := unix.Wait4(pid, nil, unix.WNOHANG, nil); pid <= 0 || err != unix.ECHILD {
		t.Errorf("the child %d was not reaped: %v", pid, err)
	}
}

func TestTheProgramRunsWithDefaultSignals(t *testing.T) {
	defer script.SwapAction(unix.SIGUSR2, script.SwapAction(unix.SIGUSR2, &script.Ignore))
	pid, err := Start(0, func(s *script.Script) {
		ResetSignals(s)
		s.Call(Doing("execute"), unix.SYS_EXECVE, "/bin/sh", []string{"sh", "-c", "kill -$SIGNAL $$"}, []string{"SIGNAL=USR2"})
	})
	if err != nil {
		t.Fatal(err)
	}
	if status := Reap(pid); status.Signal() != unix.SIGUSR2 {
		t.Fatalf("the status is %#x", status)
	}
}

func TestACloneThatIsRefusedIsAFailure(t *testing.T) {
	// clone(2) forbids the two together.
	pid, err := Start(unix.CLONE_NEWNS|unix.CLONE_FS, func(*script.Script) {})
	if failure, ok := errors.AsType[*wire.Failure](err); pid != 0 || !ok || failure.Step != wire.StepClone || failure.Errno != unix.EINVAL {
		t.Fatalf("got %d, %v", pid, err)
	}
}

func TestAChildIsBornOutsideACgroupThatItCannotBeBornIn(t *testing.T) {
	notACgroup, err := os.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer notACgroup.Close()
	s := script.New()
	child := Add(s, unix.CLONE_VFORK, notACgroup, func(c Child) { s.If(c.InCgroup.Is(0), func() { s.Exit(7) }) })
	if err := s.Run(); err != nil {
		t.Fatal(err)
	}
	if status := Reap(s.Value(child.PID)); status.ExitStatus() != 7 {
		t.Fatalf("the status is %#x", status)
	}
}
