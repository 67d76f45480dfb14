package fork

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

func TestTheFirstFailureEndsTheListAndNamesItsStep(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	var c Checklist
	wrote := c.Add("before", unix.SYS_WRITE, writer.Fd(), "before", 6)
	c.AddStep(wire.StepChdir, "the bad step", unix.SYS_CHDIR, "/no/such/folder")
	c.Add("after", unix.SYS_WRITE, writer.Fd(), "after", 5)
	c.Exit()
	_, err = c.Start(0)
	writer.Close()

	if failure, ok := errors.AsType[*wire.Failure](err); !ok || failure.Step != wire.StepChdir || failure.Text != "the bad step: no such file or directory" || !errors.Is(err, unix.ENOENT) {
		t.Errorf("the error is %v", err)
	}
	if text, _ := io.ReadAll(reader); string(text) != "before" || c.Result(wrote) != 6 {
		t.Errorf("the child wrote %q, and its result is %d", text, c.Result(wrote))
	}
}

func TestAllSixArgumentsArrive(t *testing.T) {
	var c Checklist
	mapped := c.Add("map", unix.SYS_MMAP, 0, 4096, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, -1, 0)
	c.Add("map at a bad offset", unix.SYS_MMAP, 0, 4096, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, -1, 1)
	c.Exit()
	if _, err := c.Start(0); !errors.Is(err, unix.EINVAL) || c.Result(mapped) <= 0 {
		t.Fatalf("got %v, and the first mapping at %#x", err, c.Result(mapped))
	}
}

func TestAListForAnotherProcessPointsOnlyAtWhatItPlaced(t *testing.T) {
	const base = 1000
	var memory []byte
	c := Checklist{Place: func(data []byte) uintptr {
		memory = append(memory, data...)
		return uintptr(base + len(memory) - len(data))
	}}
	c.Add("call", 9, -1, "ab", []string{"c"}, &unix.Rlimit{Cur: 1, Max: 2})
	calls, err := c.Encode()
	words := func(values ...int64) string {
		data, _ := binary.Append(nil, binary.NativeEndian, values)
		return string(data)
	}
	if want := words(9, -1, base, base+5, base+21, 0, 0, 0, 0, 0, 0); err != nil || string(calls) != want {
		t.Errorf("the call is %q, want %q; %v", calls, want, err)
	}
	if want := "ab\x00c\x00" + words(base+3, 0, 1, 2); string(memory) != want {
		t.Errorf("the memory is %q, want %q", memory, want)
	}
}

func TestExecRunsTheProgram(t *testing.T) {
	var c Checklist
	c.ResetSignals()
	c.Exec("/bin/sh", []string{"sh", "-c", "exit $CODE"}, []string{"CODE=7"})
	pid, err := c.Start(0)
	if err != nil {
		t.Fatal(err)
	}
	if status := Reap(pid); status.ExitStatus() != 7 {
		t.Fatalf("the status is %#x", status)
	}
}

func TestANulByteStartsNothing(t *testing.T) {
	var c Checklist
	c.Exec("/bin/sh", []string{"a\x00b"}, nil)
	if _, err := c.Start(0); !errors.Is(err, unix.EINVAL) {
		t.Fatalf("got %v", err)
	}
}

func TestAFallbackIsOnlyForItsErrno(t *testing.T) {
	for first, want := range map[string]struct {
		fellBack bool
		err      error
	}{"/": {false, nil}, "/no/such/folder": {true, nil}, "/dev/null": {false, unix.ENOTDIR}} {
		var c Checklist
		c.Add("first", unix.SYS_CHDIR, first)
		fallback := c.Add("fallback", unix.SYS_GETPID)
		c.OrElse(unix.ENOENT)
		after := c.Add("after", unix.SYS_GETPID)
		c.Exit()
		pid, err := c.Start(0)
		if err == nil {
			Reap(pid)
		}
		if !errors.Is(err, want.err) || c.Result(fallback) != 0 != want.fellBack || c.Result(after) != pid {
			t.Errorf("%s: error %v, fallback %d, after %d", first, err, c.Result(fallback), c.Result(after))
		}
	}
}

func TestAGatedChildWaitsForItsParent(t *testing.T) {
	for _, refusal := range []error{nil, unix.EPERM} {
		opened, passed := t.TempDir()+"/opened", t.TempDir()+"/passed"
		c := Gated(func() error {
			time.Sleep(20 * time.Millisecond) // long enough for a child that does not wait to fail
			return errors.Join(os.Mkdir(opened, 0o700), refusal)
		})
		c.Await()
		c.Add("enter", unix.SYS_CHDIR, opened)
		c.Add("pass", unix.SYS_MKDIRAT, unix.AT_FDCWD, passed, 0o700)
		c.Exit()
		pid, err := c.Start(unix.CLONE_FILES)
		if err == nil {
			Reap(pid)
		}
		if _, absent := os.Stat(passed); !errors.Is(err, refusal) || (absent == nil) != (refusal == nil) {
			t.Errorf("with %v: error %v, and the child's folder: %v", refusal, err, absent)
		}
	}
}

// PID 1 is such a parent once it has changed its user, until the child has too.
func TestAParentThatMayNotSignalItsChildStillEndsIt(t *testing.T) {
	passed := t.TempDir() + "/passed"
	c := Gated(func() error { return errors.Join(forbidKill(), unix.EIO) })
	c.Add("die with the test", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, int(unix.SIGKILL))
	c.Await()
	c.Add("pass", unix.SYS_MKDIRAT, unix.AT_FDCWD, passed, 0o700)
	c.Exit()
	returned := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the filter ends with the thread
		_, err := c.Start(unix.CLONE_FILES)
		returned <- errors.Join(err, unix.Kill(os.Getpid(), 0))
	}()
	select {
	case err := <-returned:
		if _, absent := os.Stat(passed); !errors.Is(err, unix.EIO) || !errors.Is(err, unix.EPERM) || absent == nil {
			t.Errorf("error %v, and the child's folder: %v", err, absent)
		}
	case <-time.After(time.Minute):
		t.Error("the parent still waits for its child")
	}
}

// forbidKill makes kill(2) fail with EPERM on the calling thread.
func forbidKill() error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_KILL, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
