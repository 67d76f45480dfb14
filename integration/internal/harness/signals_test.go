package harness

import (
	"os"
	"os/exec"
	"testing"
)

// The test runs itself again with signals ignored, as under nohup.
func TestCommandsInheritNoIgnoredSignal(t *testing.T) {
	const again = "JAIL_TEST_SIGNALS_IGNORED"
	if os.Getenv(again) != "" {
		// Only signals 1 to 31 count. glibc's posix_spawn, which make uses, leaves its own 32 and 33 ignored.
		Self(t).Command("grep", "-cE", `^SigIgn:\s.{8}[08]0{7}$`, "/proc/self/status").Run().Want(0, "1\n")
		return
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `trap '' HUP INT QUIT TSTP TTIN TTOU; exec "$@"`, "sh", os.Args[0], "-test.run="+t.Name())
	cmd.Env = append(os.Environ(), again+"=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
