package script

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func buildLauncher(t *testing.T, linkFlags string) string {
	t.Helper()
	name := t.TempDir() + "/launcher"
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags", linkFlags, "-o", name, "./testdata/launcher")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return name
}

// A socket carries no descriptors. The sandbox's own tests send those.
type socket struct{ io.ReadWriter }

func (s socket) SendRaw(data []byte, _ []*os.File) error {
	_, err := s.Write(data)
	return err
}

func (s socket) ReceiveRaw(data []byte) ([]*os.File, error) {
	_, err := io.ReadFull(s, data)
	return nil, err
}

// boot returns a process that walks what it is sent, and a function that hangs up and gives its status.
func boot(t *testing.T, launcher string) (r *Remote, hangUp func() int) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	ours, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
	defer theirs.Close()
	cmd := exec.CommandContext(t.Context(), launcher)
	cmd.Args, cmd.Stdin = []string{EntryName, EntryVersion}, theirs
	must(t, cmd.Start())
	r, err = Boot(socket{ours}, 3)
	must(t, err)
	return r, func() int {
		ours.Close()
		_ = cmd.Wait()
		return cmd.ProcessState.ExitCode()
	}
}

func TestEntry(t *testing.T) {
	launcher := buildLauncher(t, "-s -E jail_entry")

	t.Run("is found only where it is", func(t *testing.T) {
		for name, want := range map[string]bool{launcher: true, buildLauncher(t, "-s"): false} {
			out, err := exec.CommandContext(t.Context(), name).Output()
			if HasEntry(name) != want || err != nil || (string(out) == "true") != want {
				t.Errorf("want %v, but got %v, and from the program itself %q, %v", want, HasEntry(name), out, err)
			}
		}
		pipe := t.TempDir() + "/pipe"
		must(t, unix.Mkfifo(pipe, 0o600))
		for _, other := range []string{"/bin/sh", os.DevNull, "/", "/no/such/file", "remote.go", pipe} {
			if HasEntry(other) {
				t.Errorf("%s has the entry", other)
			}
		}
	})

	t.Run("leaves another version to the runtime", func(t *testing.T) {
		cmd := exec.CommandContext(t.Context(), launcher)
		cmd.Args = []string{EntryName, EntryVersion + "0"}
		if out, err := cmd.Output(); string(out) != "true" {
			t.Errorf("got %q, %v", out, err)
		}
	})

	t.Run("walks pieces that share their words", func(t *testing.T) {
		r, hangUp := boot(t, launcher)
		total := r.Var()
		for _, size := range []int{0, 3 << 20, 5} { // the second is many times a socket's buffer
			text := r.Data(append(make([]byte, size), 7))
			r.Add(total, text.Word(uintptr(size)).And(0xff))
			must(t, r.Send())
		}
		sent := r.Reply(nil, total)
		must(t, r.Send())
		if got, err := r.Receive(); got != sent || err != nil || r.Value(total) != 21 {
			t.Errorf("got %d, %v", r.Value(total), err)
		}
		if status := hangUp(); status != ExitFailed {
			t.Errorf("at the end of its input it exited with %d", status)
		}
	})

	t.Run("walks nothing after a failure", func(t *testing.T) {
		r, hangUp := boot(t, launcher)
		made := t.TempDir() + "/made"
		r.Call(doing("the bad step"), unix.SYS_CHDIR, "/no/such/folder")
		must(t, r.Send())
		r.Try(unix.SYS_MKDIRAT, unix.AT_FDCWD, made, 0o700)
		r.Buffer(3 << 20)
		must(t, r.Send())
		if _, err := r.Receive(); !errors.Is(err, unix.ENOENT) || !strings.HasPrefix(err.Error(), "the bad step") {
			t.Errorf("got %v", err)
		}
		if status := hangUp(); status != ExitFailed || unix.Access(made, unix.F_OK) == nil {
			t.Errorf("it went on, and exited with %d", status)
		}
	})

	t.Run("is sent nothing that it has no room for", func(t *testing.T) {
		r, hangUp := boot(t, launcher)
		defer hangUp()
		r.Buffer(maxBytes)
		if err := r.Send(); err == nil || !strings.Contains(err.Error(), "128 MiB") {
			t.Errorf("got %v", err)
		}
	})
}

// gVisor's init is a copy of LoopCode, so the loop's last instruction must be among those bytes.
func TestLoopCodeHoldsTheWholeLoop(t *testing.T) {
	amd64, arm64 := []byte{0xc3, 0xcc}, []byte{0xc0, 0x03, 0x5f, 0xd6} // a return, and on amd64 the padding after it
	if !bytes.Contains(LoopCode[:], amd64) && !bytes.Contains(LoopCode[:], arm64) {
		t.Errorf("there is no return in %x", LoopCode[:])
	}
}

// A PID 1 shares its memory with the program until that executes, so its replies are not trusted.
func FuzzReceive(f *testing.F) {
	for _, words := range [][]uint64{{1, 8, 5}, {0, 16, 1 << 40, 1<<64 - 2}, {2, 0}, {1, 1 << 62}, {1<<64 - 1, 8, 0}, {1, 8}} {
		seed, _ := binary.Append(nil, binary.NativeEndian, words)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var stream bytes.Buffer
		r, err := Boot(socket{&stream}, 3)
		must(t, err)
		word := r.Var()
		expected := r.Reply(nil, word)
		stream.Reset()
		stream.Write(input)
		reply, err := r.Receive()
		wellFormed := len(input) >= 24 && binary.NativeEndian.Uint64(input) == 1 && binary.NativeEndian.Uint64(input[8:]) == 8
		if (reply == expected) != wellFormed || wellFormed && (err != nil || r.Value(word) != int(binary.NativeEndian.Uint64(input[16:]))) {
			t.Errorf("got %v, %v", reply, err)
		}
	})
}
