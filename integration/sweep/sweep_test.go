//go:build sweep

// Package sweep measures how many everyday jobs give the same standard output and exit status
// inside jail as outside.
//
//	make sweep
//	make sweep JOBS='servers pandoc'    # only these groups and jobs
//
// Each testdata/GROUP.txtar holds jobs for bash, which has read testdata/lib.sh. A job's header is
// its name, followed by jail's flags if it needs any. A section named JOB.setup first fills the
// working folder, outside the sandbox. A job must succeed and print something outside, and must not
// print what rightly differs inside, such as a user name, a path, a memory size or the time. List
// its Debian packages in packages.txt.
package sweep

import (
	"embed"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/jail/jail/integration/internal/harness"
)

const (
	minJobs    = 100
	minPercent = 95
)

var (
	only = flag.String("jobs", "", "the names of the groups and jobs to run; all of them when empty")

	//go:embed testdata/*.txtar
	groups embed.FS
	//go:embed testdata/lib.sh
	library string
)

func TestMain(m *testing.M) { harness.Main(m) }

type job struct {
	group, name   string
	flags         []string
	setup, script string
}

// A tally is one of jail's callers.
type tally struct {
	name     string
	caller   func(*testing.T) *harness.Caller
	jailHome string
	same     int
}

func TestSweep(t *testing.T) {
	jobs, least := load(t), minJobs
	if names := strings.Fields(*only); len(names) > 0 {
		jobs = choose(t, jobs, names)
		least = len(jobs)
	}
	tallies := []*tally{{name: "user", caller: harness.User, jailHome: harness.User(t).JailHome}}
	if os.Getuid() == 0 {
		tallies = append(tallies, &tally{name: "root", caller: harness.Root, jailHome: harness.Root(t).JailHome})
	}

	var mu sync.Mutex
	ran := 0
	t.Run("jobs", func(t *testing.T) { // returns once its parallel subtests have ended
		for _, j := range jobs {
			t.Run(j.group+"/"+j.name, func(t *testing.T) {
				t.Parallel()
				want := j.outside(t)
				mu.Lock()
				ran++
				mu.Unlock()
				if want.Code != 0 || strings.TrimSpace(want.Stdout) == "" {
					t.Fatalf("broken outside: status %d, stdout %q, stderr %q", want.Code, tail(want.Stdout), tail(want.Stderr))
				}
				t.Logf("outside: %q", tail(want.Stdout))
				for _, tally := range tallies {
					got := j.inside(t, tally)
					mu.Lock()
					if got.Code == want.Code && got.Stdout == want.Stdout {
						tally.same++
					} else {
						fmt.Printf("%s/%s differs for %s: %s\n", j.group, j.name, tally.name, difference(want, got))
					}
					mu.Unlock()
				}
			})
		}
	})

	if ran < least {
		t.Errorf("%d jobs ran, want at least %d", ran, least)
	}
	for _, tally := range tallies {
		fmt.Printf("%s: %d of %d jobs match (%.1f%%)\n", tally.name, tally.same, ran, 100*float64(tally.same)/float64(max(ran, 1)))
		if 100*tally.same < minPercent*ran {
			t.Errorf("%s is below %d%%", tally.name, minPercent)
		}
	}
}

func load(t *testing.T) []*job {
	files, err := fs.Glob(groups, "testdata/*.txtar")
	if err != nil {
		t.Fatal(err)
	}
	var jobs []*job
	for _, file := range files {
		data, err := groups.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, section := range txtar.Parse(data).Files {
			header := strings.Fields(section.Name)
			name, isSetup := strings.CutSuffix(header[0], ".setup")
			known := slices.IndexFunc(jobs, func(j *job) bool { return j.name == name })
			switch {
			case isSetup && known >= 0:
				jobs[known].setup = library + string(section.Data)
			case isSetup || known >= 0:
				t.Fatalf("%s: %s repeats a name, or comes before its job", file, header[0])
			default:
				group := strings.TrimSuffix(path.Base(file), ".txtar")
				jobs = append(jobs, &job{group: group, name: name, flags: header[1:], script: library + string(section.Data)})
			}
		}
	}
	return jobs
}

func choose(t *testing.T, jobs []*job, names []string) []*job {
	for _, name := range names {
		if !slices.ContainsFunc(jobs, func(j *job) bool { return j.name == name || j.group == name }) {
			t.Fatalf("no group or job is named %s", name)
		}
	}
	return slices.DeleteFunc(jobs, func(j *job) bool {
		return !slices.Contains(names, j.name) && !slices.Contains(names, j.group)
	})
}

// command sets the job up, and prepares it to run under wrapper.
func (j *job) command(c *harness.Caller, wrapper ...string) *harness.Cmd {
	c.Setenv("PATH", "/usr/bin:/usr/sbin:/bin:/sbin") // /usr/local may shadow Debian's programs
	c.Setenv("TERM", "xterm")
	if j.setup != "" {
		c.Command("bash", "-c", j.setup).Run().WantCode(0)
	}
	// This limit comes before the harness's, so that a hang inside counts as a difference.
	limit := fmt.Sprint(harness.Patience().Seconds() - 10)
	return c.Command("timeout", slices.Concat([]string{"--kill-after=5", limit}, wrapper, []string{"bash", "-c", j.script})...)
}

func (j *job) inside(t *testing.T, as *tally) harness.Output {
	c := as.caller(t)
	c.Setenv("JAIL_HOME", as.jailHome)
	return j.command(c, append([]string{harness.Binary(t, "jail")}, j.flags...)...).Run()
}

// asUser leaves a job only a loopback to dial, and gives its uid the name that many programs need.
// /tmp is new because Xvfb and Java leave files there, whatever TMPDIR says.
// The shell stays as PID 1, to reap orphans and to take every process with it.
const asUser = `
	uid=$1; shift
	umask 022
	ip link set lo up
	{ echo "$USER:x:$uid:$uid::$HOME:/bin/sh"; cat /etc/passwd; } >../passwd
	{ echo "$USER:x:$uid:"; cat /etc/group; } >../group
	mount --bind ../passwd /etc/passwd
	mount --bind ../group /etc/group
	mount -t tmpfs tmp /tmp
	mkdir -p "${PWD%/*}"
	mount --no-canonicalize --bind .. "${PWD%/*}"
	cd "$PWD"
	setpriv --reuid "$uid" --regid "$uid" --clear-groups "$@"
	exit`

func (j *job) outside(t *testing.T) harness.Output {
	c := harness.User(t)
	c.Setenv("TMPDIR", c.Mkdir("../tmp"))
	if os.Getuid() != 0 {
		return j.command(c).Run()
	}
	c.Setenv("USER", "sweep")
	cmd := j.command(c, "unshare", "--net", "--ipc", "--pid", "--mount-proc", "--kill-child",
		"bash", "-ec", asUser, "bash", strconv.Itoa(c.UID))
	cmd.SysProcAttr.Credential = nil // asUser needs root until it drops it
	return cmd.Run()
}

// difference gives the status, the first line that differs and the end of stderr.
func difference(want, got harness.Output) string {
	text := fmt.Sprintf("status %d", got.Code)
	wantLines, gotLines := strings.SplitAfter(want.Stdout, "\n"), strings.SplitAfter(got.Stdout, "\n")
	for i := range min(len(wantLines), len(gotLines)) {
		if wantLines[i] != gotLines[i] {
			text += fmt.Sprintf(", line %d is %.80q, want %.80q", i+1, gotLines[i], wantLines[i])
			break
		}
	}
	if messages := tail(got.Messages()); messages != "" {
		text += fmt.Sprintf("\n\t%q", messages)
	}
	return text
}

func tail(text string) string {
	text = strings.TrimSpace(text)
	return text[max(0, len(text)-300):]
}
