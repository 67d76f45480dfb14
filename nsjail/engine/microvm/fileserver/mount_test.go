package fileserver

import (
	"os"
	"os/exec"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
)

// TestMounted has this machine's kernel play the guest.
func TestMounted(t *testing.T) {
	const python = "/usr/bin/python3"
	if os.Geteuid() != 0 || unix.Access("/dev/fuse", unix.W_OK) != nil || unix.Access(python, unix.X_OK) != nil {
		t.Skip("needs root, /dev/fuse and " + python)
	}
	tr, target := newTree(t), t.TempDir()
	f := tr.files(t)
	defer f.close()
	// The thread stays locked, so its mount namespace ends with the test.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		t.Skip("needs a mount namespace: ", err)
	}
	must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	must(t, err)
	device, err := Mount(target)
	must(t, err)
	defer device.Close()
	served := make(chan error, 1)
	go func() {
		defer becomeServer(t)()
		stream := os.NewFile(uintptr(pair[0]), "host")
		defer stream.Close()
		served <- f.serve(stream, make([]byte, maxMessage), make([]byte, maxMessage))
	}()
	stream := os.NewFile(uintptr(pair[1]), "guest")
	relays, err := StartRelay(device, stream)
	stream.Close()
	must(t, err)

	out, err := exec.CommandContext(t.Context(), python, "testdata/mounted.py", target, tr.root).CombinedOutput()
	if err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	must(t, unix.Unmount(target, unix.MNT_DETACH))
	for _, pid := range relays {
		must(t, unix.Kill(pid, unix.SIGKILL))
		fork.Reap(pid)
	}
	must(t, <-served)
	tr.wantUntouched(t)
}
