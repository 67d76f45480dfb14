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
		Self(t).Command("grep", "^SigIgn", "/proc/self/status").Run().Want(0, "SigIgn:\t0000000000000000\n")
		return
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `trap '' HUP INT QUIT TSTP TTIN TTOU; exec "$@"`, "sh", os.Args[0], "-test.run="+t.Name())
	cmd.Env = append(os.Environ(), again+"=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
