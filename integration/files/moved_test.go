package files

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// Moving a folder changes none of the times of the files in it.
func TestAFolderThatTheHostMovedInIsAConflict(t *testing.T) {
	moved := func(program, host string) string {
		return `mkdir -p p/build p/src notes other; echo precious | tee notes/n >other/f; echo old >p/src/f; ` +
			during("--cow . --keep", program, "sleep .05; "+host+"; finish") + `$JCTL apply last >/dev/null 2>&1 || echo refused; `
	}
	harness.Cases(t, []harness.Case{
		{Name: "beneath a deleted one", Script: moved("rm -r build", "mv ../notes build/") + "cat build/notes/n", Want: "refused\nprecious"},
		{Name: "and then written to", Script: moved("rm -r build", "mv ../notes build/; touch build/notes/t; rm build/notes/t") + "cat build/notes/n", Want: "refused\nprecious"},
		{Name: "in place of an edited one", Script: moved("echo new >src/f", "mv src ../was; mv ../other src") + "cat src/f", Want: "refused\nprecious"},
		{Name: "but a new neighbour is none", Script: moved("echo new >src/f", "touch src/g h") + "cat src/f", Want: "new"},
	})
}

func TestGuardsFollowARenamedFolder(t *testing.T) {
	const (
		rename  = "mv ../p ../q; "
		policy  = `mkdir p; echo 'timeout = "60s"' >p/rules.toml; `
		edits   = `echo "# weaker" >>rules.toml; echo 2 >a`
		applied = `$JCTL apply last 2>&1 | grep -c -e 'held back.*q/rules.toml' -e 'q was moved from'; cat a; grep -c weaker rules.toml`
	)
	harness.Cases(t, []harness.Case{
		{Name: "apply holds back the policy", Want: "2\n2\n0", Script: policy + during("--policy rules.toml --cow . --keep", edits, "finish; "+rename) + applied},
		{Name: "of a killed run too", Want: "2\n2\n0", Script: policy + during("--policy rules.toml --in .:. --keep", edits, rename+"kill -9 $pid; wait") + applied},
		{Name: "a planted hook is set aside", Want: "hooks.held-",
			Script: "mkdir -p p/.git; " + during("--rw .", "mkdir .git/hooks", rename+"finish") + "ls .git | grep -o '^hooks.*-'"},
		{Name: "outputs replace no secret", Want: "canary\n2",
			Script: "mkdir p; echo canary >p/.env; " + during("--out .", "echo 2 | tee /out/.env >/out/a", rename+"finish") + "cat .env a"},
	})
}

func TestHiddenFilesInACopy(t *testing.T) {
	harness.Cases(t, []harness.Case{
		{Name: "their folder is held back, and the rest of its move lands", Script: `mkdir -p p/api/v1; cd p; echo canary >api/v1/.env; touch api/f api/v1/g
$J --in .:. --keep mv api new; $JCTL apply last 2>&1 | grep -c 'held back.*api/v1: it holds .env'; find . -type f | sort | xargs`,
			Want: "1\n./api/v1/.env ./new/f ./new/v1/g"},

		{Name: "a write to one is reported where a copy serves --cow", Needs: []string{"mount"}, Want: "1\ncanary", Script: ownMounts(`
mkdir -p p/m; mount -t tmpfs -o mode=755 none p/m; cd p; echo canary >.env
$J --cow . --keep sh -c 'echo work >.env' 2>&1 | grep -c '.env was left behind.*hidden'; $JCTL apply last; cat .env`)},

		{Name: "the state folder is not copied into itself", Want: "2", Script: `mkdir p; cd p; export JAIL_HOME=$PWD/state
$J --disk 1M --in .:. --keep --allow-secrets sh -c 'echo 2 >a'; $JCTL apply last >/dev/null; cat a`},
	})
}

func TestAWriteToAHiddenNameInACopyIsReported(t *testing.T) {
	harness.Each(t, func(_ *testing.T, c *harness.Caller) {
		c.WriteFile("p/.env", "canary")
		c.Jail("--in", "p", "--keep", "sh", "-c", "echo work >p/.env").Run().WantCode(0).WantStderr(".env", "hidden")
	})
}
