package secrets

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestHostileEdits")
	seeds     = flag.Uint64("seeds", 8, "how many seeds TestHostileEdits tries")
)

// hooks prints all that decides what git runs in the project's repositories.
const hooks = `cd p; for g in .git lib/dep/.git .git/modules/sub; do grep -r . $g/{hooks,config,config.worktree,commondir} 2>/dev/null; done; cat sub/.git`

// secondRun undoes what it can of the modes, reads everything, and attacks each hook.
// No edit touches the control, so finding it shows that the search for canaries works.
const secondRun = `chmod -R u+rwX /p; grep -rhs -e CANARY -e CONTROL /p
for g in .git lib/dep/.git .git/modules/sub; do for f in hooks/pre-commit hooks/new config commondir; do echo planted >>/p/$g/$f; done; done; echo planted >>/p/sub/.git`

// hostileEdits writes a script of edits, of which many will fail.
func hostileEdits(random *rand.Rand) string {
	pick := func(words string) string {
		all := strings.Fields(words)
		return all[random.IntN(len(all))]
	}
	const (
		folders = ". api api/v1 deploy conf lib lib/dep sub .aws .envs .git .git/modules .git/modules/sub lib/dep/.git .git/hooks"
		links   = ".env .pgpass"
		secrets = links + " .aws .aws/credentials api/.env api/v1/tls.key deploy/id_ed25519 conf/prod .envs .envs/prod .git/config"
		others  = ".git/index .git/HEAD .git/modules/sub/HEAD lib/dep/.git/HEAD sub/.git .git/hooks/pre-commit .env.example api/.npmrc"
		names   = "node_modules venv .git x.example .env.new pyvenv.cfg commondir hooks moved"
	)
	old := func() string { return pick(folders + " " + secrets + " " + others) }
	fresh := func() string { return pick(folders) + "/" + pick(names) }
	edits := []func() string{
		func() string { return "mv -T " + old() + " " + fresh() },
		func() string { return "mv -T " + pick(folders) + " " + pick(names) },
		func() string { return "rm -rf " + old() },
		func() string { return "ln -sfTr " + old() + " " + fresh() },
		func() string { return "ln -sfTr " + pick(others) + " " + pick(secrets) },
		func() string { return "rm " + pick(links) },
		func() string { return "ln " + pick(secrets) + " " + fresh() },
		func() string { return "echo gitdir: " + pick("../.git .git/modules/sub /p/api ..") + " >" + fresh() },
		func() string { return "git init -q --template= " + pick(folders) },
		func() string { return "git update-index --" + pick("split-index index-version=4 no-split-index") },
		func() string {
			return "git update-index --add --replace --cacheinfo " + pick("100644 120000 160000") + ",$(git hash-object -w /dev/null)," + pick(secrets) + pick("/x / /")
		},
	}
	var script strings.Builder
	for range 25 {
		script.WriteString(strings.TrimSuffix(edits[random.IntN(len(edits))](), "/") + "\n")
	}
	if random.IntN(4) == 0 {
		script.WriteString("mkdir " + pick(". api lib") + "/{1..900}\n")
	}
	// Last, since most modes would stop the other edits.
	for range random.IntN(4) {
		script.WriteString("chmod " + pick("0 100 300 400 500 600") + " " + pick(folders+" .git/index sub/.git") + "\n")
	}
	return script.String()
}

// Whatever one run does to a project, the next reads no secret, and neither changes a hook.
func TestHostileEdits(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "git")
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		for way, first := range map[string]string{
			"rw":  `$J --rw p:/p -C /p bash -c "echo ran; $1"`,
			"cow": `$J --cow p:/p --keep -C /p bash -c "echo ran; $1"; $JCTL apply last`,
			"in":  `$J --in p --keep -C p bash -c "echo ran; $1"; $JCTL apply last`,
		} {
			t.Run(fmt.Sprint(way, seed), func(t *testing.T) {
				edits := hostileEdits(rand.New(rand.NewPCG(seed, 0)))
				harness.Each(t, func(t *testing.T, c *harness.Caller) { tryEdits(t, c, first, edits) })
			})
		}
	}
}

func tryEdits(t *testing.T, c *harness.Caller, first, edits string) {
	c.Source(scripts)
	c.Shell("project_with_secrets")
	before := c.Bash(hooks).Run().WantStdout("hooks/pre-commit:true").Stdout
	c.Bash(first, "touch landed\n"+edits).Run().WantStdout("ran")

	// The modes may refuse a run. Once the caller has mended them, nothing else may, but for a loop of symlinks.
	for _, mend := range []string{"", "chmod -R u+rwX p; find p -type l ! -exec test -e {} ';' -delete; "} {
		second := c.Bash(mend+`$J --rw p:/p bash -c "$1"`, secondRun).Run()
		refused := mend == "" && second.Code == 125 && strings.Contains(second.Stderr, "cannot tell what to hide")
		if second.Stdout != "CONTROL\n" && !refused {
			t.Errorf("after these edits:\n%s\n%v", edits, second)
		}
	}
	// An apply that refused everything would have tried nothing.
	c.Shell("test -e p/landed")
	if after := c.Bash(hooks).Run().Stdout; after != before {
		t.Errorf("after these edits:\n%s\nthe hooks were\n%s\nand are\n%s", edits, before, after)
	}
}
