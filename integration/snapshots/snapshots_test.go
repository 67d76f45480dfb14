package snapshots

import (
	"embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

//go:embed testdata
var scripts embed.FS

func TestMain(m *testing.M) { harness.Main(m) }

func TestScripts(t *testing.T) { harness.Scripts(t, scripts) }

func TestAKillDuringASaveLosesNothing(t *testing.T) {
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Source(scripts)
		c.Shell(`mkdir p; save s 'echo old >f'`)
		// begin starts a session, and returns once a save of it has copied its first file.
		begin := func() (id string, saving *harness.Background) {
			id = strings.TrimSpace(c.Ctl("session", "start", "--cow", "p:/p", "--keep").Run().WantCode(0).Stdout)
			c.Jail("--session", id, "sh", "-c", "echo new >f; echo edit >/p/e; touch "+id+"; mkdir m; cd m; seq 3000 | xargs touch").Run().WantCode(0)
			saving = c.Ctl("snapshot", "save", id, "s").Start()
			harness.Eventually(t, "a draft", func() bool {
				drafts, _ := filepath.Glob(c.JailHome + "/snapshots/trees/*/root/sandbox/" + id)
				return len(drafts) > 0
			})
			return id, saving
		}
		whole := `$J --from s sh -c 'cat f; find . | wc -l' 2>/dev/null | xargs | count -x -e 'old 2' -e 'new 3004' | is 1`

		id, saving := begin()
		pid := harness.Decode[struct{ Pid int }](t, c.Ctl("session", "ls", "--json").Run().Stdout).Pid
		c.Check(syscall.Kill(pid, syscall.SIGKILL))
		saving.Wait()
		c.WantNoProcesses()
		c.Shell(whole+`; $JCTL diff "$1" | count -x +edit | is 1`, id)

		id, saving = begin()
		saving.Signal(syscall.SIGKILL)
		saving.Wait()
		c.Shell(`$J --session "$1" cat f | is new; $JCTL session stop "$1" >/dev/null; `+whole, id)
		c.WantNoProcesses()
		if trees, _ := os.ReadDir(c.JailHome + "/snapshots/trees"); len(trees) != 1 {
			t.Errorf("the store has %d trees for one snapshot", len(trees))
		}
	})
}

func TestFiftyPatchesAreGradedAgainstOneSnapshot(t *testing.T) {
	harness.Need(t, "git", "/bin/busybox")
	harness.Long(t)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Source(scripts)
		c.WriteFile("r/testbed/answer.sh", "echo 0\n")
		c.Shell(`git -C r/testbed init -q; git -C r/testbed add .; git -C r/testbed -c user.name=t -c user.email=t@example.com commit -qm first
			image task
			save ready 'echo "test \$((\$(sh answer.sh) % 3)) = 0" >/testbed/check.sh' --image task --writable-root`)
		const grade = `test -f .git/HEAD && patch -p1 </sandbox/fix.patch || exit 2; sh answer.sh >/out/report; sh check.sh`
		var jobs strings.Builder
		for n := 1; n <= 50; n++ {
			patch := fmt.Sprintf("--- a/answer.sh\n+++ b/answer.sh\n@@ -1 +1 @@\n-echo 0\n+echo %d\n", n)
			c.Check(json.NewEncoder(&jobs).Encode(map[string]any{
				"from": "ready", "cwd": "/testbed", "files": map[string]string{"fix.patch": patch}, "argv": []string{"sh", "-c", grade}, "outputs": true, "meta": n,
			}))
		}
		graded := map[int]bool{}
		for line := range strings.Lines(c.Ctl("batch", "--allow-root", "ready", "--writable-root").Input(jobs.String()).Run().WantCode(0).Stdout) {
			result := harness.Decode[struct {
				Meta     int
				ExitCode int `json:"exit_code"`
				Outputs  []struct {
					Content []byte `json:"content_base64"`
				}
			}](t, line)
			graded[result.Meta] = true
			if result.ExitCode != min(result.Meta%3, 1) || len(result.Outputs) != 1 || string(result.Outputs[0].Content) != fmt.Sprintln(result.Meta) {
				t.Errorf("patch %d: %s", result.Meta, line)
			}
		}
		if len(graded) != 50 {
			t.Errorf("%d patches were graded", len(graded))
		}
	})
}
