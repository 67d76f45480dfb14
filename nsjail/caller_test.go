package nsjail_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail"
)

// The kernel sends a child its parent-death signal when the thread that started it ends.
func TestARunEndsNoneOfTheCallersThreads(t *testing.T) {
	for range 10 {
		threads, _ := filepath.Glob("/proc/self/task/*")
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		unix.Close(pair[1])
		stdin, cmd := os.NewFile(uintptr(pair[0]), "socket"), nsjail.Command("cat")
		cmd.Stdin = stdin
		_, err = cmd.Run()
		if stdin.Close(); err != nil {
			t.Fatal(err)
		}
		for _, thread := range threads {
			if _, err := os.Stat(thread); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestACallerThatIsNotDumpableCanRun(t *testing.T) {
	if os.Getuid() == 0 { // who may write another's files in /proc regardless
		again := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		again.Dir, again.Env = "/", []string{"PATH=/usr/bin:/bin"}
		again.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1234, Gid: 1234}}
		if out, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0) }()
	for range 300 { // the id maps are written too soon for about one in sixty
		if _, err := nsjail.Command("true").Run(); err != nil {
			t.Fatal(err)
		}
	}
}
