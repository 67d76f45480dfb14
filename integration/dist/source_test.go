package dist

import (
	"os"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// publish copies the checkout, as it stands, into a git repository with one tagged commit.
func publish(t *testing.T) string {
	t.Helper()
	harness.Need(t, "git", "tar")
	dir := t.TempDir()
	tool(t, harness.ModuleRoot(t), []string{"GIT_CONFIG_GLOBAL=/dev/null"}, "bash", "-ec", `
		tar -c --exclude=./.git --exclude=./bin --exclude=./dist . | tar -x --no-same-owner -C "$0"
		cd "$0"; git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm Release; git tag v0.1.0`, dir)
	return dir
}

const libraryUser = `package main

import (
	"fmt"
	"log"

	"` + module + `/nsjail"
)

func main() {
	nsjail.Init()
	result, err := nsjail.Command("sh", "-c", "pwd; exit 3").Run()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(result.ExitCode, " ", result.Layers.Seccomp, " ", result.Stdout)
}
`

func TestFromAGitURL(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "python3")
	t.Parallel()
	c := harness.User(t)
	settings := strings.Fields(tool(t, "", nil, "go", "env", "GOMODCACHE", "GOPROXY"))
	// A module cache of the test's own, filled from the usual one. With -trimpath, builds are still cached.
	env := []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + publish(t) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module, "GOSUMDB=off", "GOPROXY=file://" + settings[0] + "/cache/download," + settings[1],
		"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath", "GOBIN=" + c.Mkdir("bin"), "GOWORK=off", "CGO_ENABLED=0",
	}
	programs := module + "/cmd/jail@v0.1.0"
	released := os.Getenv("JAIL_TEST_DIST") != ""
	if released { // jailctl is slow to build afresh
		programs = module + "/cmd/jail...@v0.1.0"
	}
	tool(t, c.Dir, env, "go", "install", programs)
	wantMainJob(c, c.Path("bin/jail"))
	if released {
		c.Command("bin/jailctl", "selftest").Run().WantCode(0)
	}

	c.WriteFile("user/main.go", libraryUser)
	c.WriteFile("user/go.mod", "module example.com/user\n\ngo 1.26.0\n\nrequire "+module+" v0.1.0\n")
	tool(t, c.Path("user"), env, "go", "install", "-mod=mod", "-buildvcs=false", ".")
	c.Command("bin/user").Run().Want(0, "3 default /sandbox\n")
}
