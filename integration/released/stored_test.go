// Package released holds today's programs to what earlier releases stored and promised.
//
// testdata/0.1.0 was written by that release, mostly through testdata/write-fixtures, and is never
// changed. policy.json is what the release logged for policy.toml, and welcome-* are the bytes
// with which one of its sessions answered.
package released

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	fixtures = "testdata/0.1.0"
	// writtenIn is the folder that the fixtures name. Each test has its own in that place.
	writtenIn = "/tmp/released"
	keptRun   = "f6536a0a2f13f229"
)

func fixture(c *harness.Caller, name string) string {
	text, err := os.ReadFile(filepath.Join(fixtures, name))
	c.Check(err)
	return strings.NewReplacer(writtenIn+"/home", c.Home, writtenIn, c.Dir).Replace(string(text))
}

// restore copies a folder of fixtures into one of the caller's.
func restore(c *harness.Caller, folder, into string) {
	c.Check(fs.WalkDir(os.DirFS(fixtures), folder, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Type() == fs.ModeSymlink:
			target, err := os.Readlink(filepath.Join(fixtures, name))
			c.Check(err)
			return os.Symlink(target, filepath.Join(into, name))
		case !entry.IsDir():
			c.WriteFile(filepath.Join(into, name), fixture(c, name))
		}
		return nil
	}))
}

// places are the folders in which the release kept each kind of thing.
type places struct{ state, data, runtime string }

// layouts are the ways in which the release chose those folders. Each sets the caller up for one.
var layouts = map[string]func(*harness.Caller) places{
	"JAIL_HOME": func(c *harness.Caller) places { return places{c.JailHome, c.JailHome, c.JailHome} },
	"HOME": func(c *harness.Caller) places {
		c.Setenv("JAIL_HOME", "")
		return places{c.Home + "/.local/state/jail", c.Home + "/.local/share/jail", c.Home + "/.local/state/jail"}
	},
	"XDG": func(c *harness.Caller) places {
		c.Setenv("JAIL_HOME", "")
		c.Setenv("XDG_STATE_HOME", c.Home+"/s")
		c.Setenv("XDG_DATA_HOME", c.Home+"/d")
		c.Setenv("XDG_RUNTIME_DIR", c.Home+"/r")
		return places{c.Home + "/s/jail", c.Home + "/d/jail", c.Home + "/r/jail"}
	},
}

// inEachPlace runs body for each layout and each caller.
func inEachPlace(t *testing.T, body func(*testing.T, *harness.Caller, places)) {
	t.Parallel()
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) { body(t, c, layout(c)) })
		})
	}
}

func decodeLines[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		values = append(values, harness.Decode[T](t, line))
	}
	return values
}

func wantEqual(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestLog(t *testing.T) {
	inEachPlace(t, func(t *testing.T, c *harness.Caller, in places) {
		restore(c, "log", in.state)
		c.Jail("echo", "today").Run().Want(0, "today\n")

		type input struct{ Source, Path, SHA256 string }
		type run struct {
			Status, Error, Version, Cwd, Time, Ended string
			ExitCode                                 int `json:"exit_code"`
			Command                                  []string
			Inputs                                   []input
			Limits                                   map[string]float64
			Changes                                  []harness.Change
		}
		runs := decodeLines[run](t, c.Ctl("log", "--json").Run().WantCode(0).WantQuiet().Stdout)
		var endings []string
		for _, r := range runs {
			endings = append(endings, fmt.Sprint(r.Command[0], " ", r.Status, " ", r.ExitCode))
		}
		if want := []string{"cat exited 0", "sh exited 3", "true error 125", "sh lost -1", "sh exited 0", "echo exited 0"}; !slices.Equal(endings, want) {
			t.Fatalf("got the runs %q, want %q", endings, want)
		}
		first := runs[0]
		wantEqual(t, "the start", []any{first.Version, first.Cwd, first.Command, first.Limits["memory_bytes"]},
			[]any{"0.1.0", c.Dir, []string{"cat", "input.txt"}, float64(64 << 20)})
		wantEqual(t, "the times", []string{first.Time, first.Ended}, []string{"2026-12-29T07:33:07.999361Z", "2026-12-29T07:33:08.00879Z"})
		wantEqual(t, "the inputs", first.Inputs,
			[]input{{c.Path("input.txt"), "/sandbox/input.txt", "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03"}})
		wantEqual(t, "the refusal", runs[2].Error, "--ro missing: no such file or directory; name a file or folder that you can reach")
		wantEqual(t, "the number of changes", len(runs[4].Changes), 6)
		c.Ctl("log", "29ed31").Run().WantCode(0).WantStdout("29ed31386145e199", "cat input.txt", "SECRET")
	})
}

func TestKeptChanges(t *testing.T) {
	inEachPlace(t, func(t *testing.T, c *harness.Caller, in places) {
		restore(c, "kept", in.state)
		c.WriteFile("project/modified", "one\ntwo\n")
		c.WriteFile("project/deleted", "gone\n")
		c.WriteFile("project/mode", "echo hi\n")

		c.Ctl("diff", "--list").Run().WantCode(0).WantStdout(keptRun, c.Path("project"))
		c.Ctl("diff", "last").Run().WantCode(0).WantStdout(
			"+++ b/new/added\n@@ -0,0 +1 @@\n+new\n", " one\n-two\n+2\n", "-gone\n",
			"old mode 100644\nnew mode 100755\n", "new file mode 120000\n", "+++ b/100%\n")

		c.Ctl("apply", keptRun).Run().WantCode(0)
		for name, want := range map[string]string{"new/added": "new\n", "modified": "one\n2\n", "mode": "echo hi\n", "100%": "odd\n"} {
			wantEqual(t, name, c.ReadFile("project/"+name), want)
		}
		wantEqual(t, "whether the deleted file exists", c.Exists("project/deleted"), false)
		target, err := os.Readlink(c.Path("project/link"))
		c.Check(err)
		wantEqual(t, "the symlink", target, "modified")
		info, err := os.Stat(c.Path("project/mode"))
		c.Check(err)
		wantEqual(t, "the mode", info.Mode(), fs.FileMode(0o755))
		c.Ctl("diff", "--list", "--json").Run().Want(0, "")
	})
}

func TestImage(t *testing.T) {
	harness.Need(t, "tar", "gzip")
	archive, err := os.ReadFile(fixtures + "/images.tar.gz")
	if err != nil {
		t.Fatal(err)
	}
	inEachPlace(t, func(t *testing.T, c *harness.Caller, in places) {
		c.Command("tar", "-xzp", "-C", c.Mkdir(in.data)).Input(string(archive)).Run().Want(0, "")
		type image struct {
			Format                int
			Name, Created, Source string
			Size                  int `json:"size_bytes"`
		}
		wantEqual(t, "the images", decodeLines[image](t, c.Ctl("image", "ls", "--json").Run().WantCode(0).WantQuiet().Stdout),
			[]image{{1, "example/base:1", "2026-12-29T07:33:08Z", writtenIn + "/base", 15}})
		c.Jail("--image", "example/base:1", "--ro", "/usr", "/usr/bin/cat", "/etc/greeting").Run().Want(0, "from the image\n")
		c.Ctl("image", "rm", "example/base:1").Run().WantCode(0)
		c.Ctl("image", "ls", "--json").Run().Want(0, "")
	})
}

func TestPolicyFile(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		policy := fixture(c, "policy.toml")
		c.WriteFile("policy.toml", policy)
		c.Mkdir("work")
		refused := c.Jail("--policy", "policy.toml", "true").Run().WantCode(125).Result()
		wantEqual(t, "the result file's run", harness.ParseResult(t, c.ReadFile("result.json")).ID, refused.ID)
		start := decodeLines[struct{ Policy map[string]any }](t, c.ReadFile("runs.jsonl"))[0]
		wantEqual(t, "the logged policy", start.Policy, harness.Decode[map[string]any](t, fixture(c, "policy.json")))

		// A refused run has no limits, so those keys get a run of their own.
		c.WriteFile("limits.toml", regexp.MustCompile(`(?s)\nmemory = .*?\n\n`).FindString(policy))
		wantEqual(t, "the limits", c.JSON("--policy", "limits.toml", "true").Limits, map[string]float64{
			"memory_bytes": 512 << 20, "timeout_ms": 90_000, "cpus": 1.5, "pids": 1000,
			"disk_bytes": 2 << 30, "cpu_time_ms": 30_000, "max_output_bytes": 64 << 10,
		})
	})
}

func TestBatchResults(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		earlier := fixture(c, "results.jsonl")
		c.WriteFile("results.jsonl", earlier)
		const everyField = `{"id": "new", "argv": ["cat", "f", "-"], "files": {"f": "file, "}, "stdin": "input", "timeout": "5m", "memory": "256M"}`
		c.WriteFile("jobs.jsonl", fixture(c, "jobs.jsonl")+everyField+"\n")
		c.Ctl("batch", "--resume", "results.jsonl", "jobs.jsonl").Run().Want(0, "")

		added, found := strings.CutPrefix(c.ReadFile("results.jsonl"), earlier)
		wantEqual(t, "whether the earlier results remain", found, true)
		type result struct {
			Job, Stdout string
			Line        int
		}
		wantEqual(t, "the new results", decodeLines[result](t, added), []result{{"new", "file, input", 4}})
	})
}
