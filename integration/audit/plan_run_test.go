package audit

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

// policies are flags that work in the folder that makeProject fills.
var policies = map[string]string{
	"default":        "",
	"shares":         "--ro data:/data --rw project:/project -C /project/src",
	"nested shares":  "--rw project:/project --ro data:/project/src/private --ro data/table:/table",
	"copy-on-write":  "--cow project:/project --keep -C /project",
	"hidden files":   "--rw project:/project --hide project/src/private --ro data:/data --hide data/table",
	"secrets shown":  "--rw project:/project --allow-secrets",
	"in and out":     "--in data --in project/src/main:renamed --out results",
	"limits and env": "-m 200M --pids 77 --cpus 1.5 --disk 64M -t 5m --cpu-time 4m --max-output 2M --env A=b --env HOME=/tmp --seccomp strict",
}

func makeProject(c *harness.Caller) {
	for _, name := range []string{
		"data/table", "project/.env", "project/src/main", "project/src/private/key",
		"project/.git/config", "project/.git/hooks/sample", "project/.git/objects/pack/none", "project/.git/refs/none",
	} {
		c.WriteFile(name, "")
	}
	c.WriteFile("project/.git/HEAD", "ref: refs/heads/main\n")
}

func eachPolicy(t *testing.T, body func(t *testing.T, c *harness.Caller, flags []string)) {
	t.Parallel()
	for name, flags := range policies {
		t.Run(name, func(t *testing.T) {
			harness.Each(t, func(t *testing.T, c *harness.Caller) {
				makeProject(c)
				body(t, c, slices.Clip(strings.Fields(flags)))
			})
		})
	}
}

// A printedPlan has the lines of each section of what --plan printed.
type printedPlan map[string][]string

func planOf(c *harness.Caller, flags []string) printedPlan {
	plan, section := printedPlan{}, ""
	for line := range strings.Lines(c.Jail(append(flags, "--plan", "true")...).Run().WantCode(0).Stdout) {
		if strings.HasPrefix(line, " ") {
			plan[section] = append(plan[section], strings.TrimSpace(line))
		} else {
			section = strings.TrimSuffix(line, ":\n")
		}
	}
	return plan
}

// table splits a section's lines after their first word. A later line replaces an earlier one.
func (p printedPlan) table(section string) map[string]string {
	rows := map[string]string{}
	for _, line := range p[section] {
		name, rest, _ := strings.Cut(line, " ")
		rows[name] = strings.TrimSpace(rest)
	}
	return rows
}

func TestThePlanIsWhatRuns(t *testing.T) {
	eachPolicy(t, func(t *testing.T, c *harness.Caller, flags []string) {
		plan := planOf(c, flags)
		inside := func(command ...string) string {
			return c.Jail(append(flags, command...)...).Run().WantCode(0).Stdout
		}
		compareMountTables(t, plan.table("mounts"), inside)
		compareEnvironments(t, plan["environment"], inside("env"))

		// uid_map has the uid inside, the uid on the host, and a count.
		var dir, uid, mapped, hostUID string
		_, err := fmt.Sscan(inside("sh", "-c", "pwd; id -u; cat /proc/self/uid_map"), &dir, &uid, &mapped, &hostUID)
		c.Check(err)
		status := inside("cat", "/proc/self/status")
		want := fmt.Sprintf("in %s, as uid %s (uid %s on the host), with no capabilities and no_new_privs", dir, uid, hostUID)
		if !slices.Contains(plan["command"], want) || !strings.Contains(status, "CapPrm:\t0000000000000000\n") || !strings.Contains(status, "NoNewPrivs:\t1\n") {
			t.Errorf("the plan says %q, but the program ran %s, with the status:\n%s", plan["command"], want, status)
		}

		compareLimits(t, c, plan.table("limits"), flags)
	})
}

type mountInfo struct{ id, parent, root, point, mode, fsType string }

// topMounts returns the mount that shows at each mount point; see proc_pid_mountinfo(5).
func topMounts(mountinfo string) map[string]mountInfo {
	var all []mountInfo
	for line := range strings.Lines(mountinfo) {
		f := strings.Fields(line)
		all = append(all, mountInfo{f[0], f[1], f[3], f[4], f[5][:2], f[slices.Index(f, "-")+1]})
	}
	top := map[string]mountInfo{}
	for _, m := range all {
		if !slices.ContainsFunc(all, func(over mountInfo) bool { return over.parent == m.id && over.id != m.id && over.point == m.point }) {
			top[m.point] = m
		}
	}
	return top
}

func compareMountTables(t *testing.T, planned map[string]string, inside func(...string) string) {
	t.Helper()
	mounted := topMounts(inside("cat", "/proc/self/mountinfo"))
	root := mounted["/"]
	var links, targets []string
	for path, what := range planned {
		m, isMount := mounted[path]
		delete(mounted, path)
		if what == "scratch, writable" && !isMount { // a folder of the root's own mount
			m, isMount = root, true
		} else if path == "/" {
			what, _, _ = strings.Cut(what, ", which Landlock")
		}
		description := regexp.MustCompile(`/[^,]*`).ReplaceAllString(what, "") // a host path may hold any of the words
		says := func(words ...string) bool {
			return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(description, word) })
		}
		source, isShare := strings.CutPrefix(what, "share of ")
		source, _, _ = strings.Cut(source, ",")
		switch target, isLink := strings.CutPrefix(what, "link to "); {
		case isLink && !isMount:
			links, targets = append(links, path), append(targets, target+"\n")
		case says("generated file") && !isMount:
		case !isMount, isLink,
			says("read-only", "hidden") && m.mode != "ro",
			says("writable", "copy") && !says("read-only") && m.mode != "rw",
			says("overlay", "copy-on-write") && m.fsType != "overlay",
			says("scratch", "hidden", "tmpfs") && m.fsType != "tmpfs",
			isShare && !strings.HasSuffix(source, m.root):
			t.Errorf("the plan has %s as %q, but its mount is %+v", path, what, m)
		}
	}
	for path, m := range mounted {
		// The host's own mounts beneath a system folder come with it.
		fromHost := slices.ContainsFunc(slices.Collect(maps.Keys(planned)), func(above string) bool {
			return strings.HasPrefix(path, above+"/") && strings.HasPrefix(planned[above], "the host's")
		})
		if !fromHost || m.mode != "ro" {
			t.Errorf("the plan lacks the mount %+v", m)
		}
	}
	if got, want := inside(append([]string{"readlink"}, links...)...), strings.Join(targets, ""); got != want {
		t.Errorf("the symlinks %q lead to %q, but the plan says %q", links, got, want)
	}
}

func compareEnvironments(t *testing.T, planned []string, env string) {
	t.Helper()
	// The plan does not print the value of a variable from --env.
	given := strings.NewReplacer("A=b", "A (from --env)", "HOME=/tmp", "HOME (from --env)")
	got := strings.Split(strings.TrimSpace(given.Replace(env)), "\n")
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(planned))) {
		t.Errorf("the environment is %q, but the plan says %q", got, planned)
	}
}

func compareLimits(t *testing.T, c *harness.Caller, planned map[string]string, flags []string) {
	t.Helper()
	stdin, release := c.Pipe()
	cmd := c.Jail(append(flags, "--result", c.Home+"/result", "sh", "-c", `stat -f -c "%b %S blocks" /tmp; exec cat`)...)
	cmd.Stdin = stdin
	run := cmd.Start()
	var blocks, blockSize float64
	_, err := fmt.Sscan(run.Await("blocks").Stdout, &blocks, &blockSize)
	c.Check(err)
	inKernel := map[string]float64{}
	if c.HasCgroup() {
		inKernel = cgroupLimits(t, c.Process("cat"))
	}
	release.Close()
	run.Wait().WantCode(0)
	result := harness.ParseResult(t, c.ReadFile(c.Home+"/result"))

	want := map[string]string{"cgroup": result.Layers.Cgroup}
	for name, limit := range map[string]struct {
		value float64
		unit  string
	}{
		"memory": {result.Limits["memory_bytes"], " bytes"}, "cpus": {result.Limits["cpus"], ""}, "pids": {result.Limits["pids"], ""},
		"disk": {result.Limits["disk_bytes"], " bytes"}, "output": {result.Limits["max_output_bytes"], " bytes"},
		"timeout": {result.Limits["timeout_ms"] / 1000, " s"}, "cpu_time": {result.Limits["cpu_time_ms"] / 1000, " s"},
	} {
		want[name] = "none"
		if limit.value != 0 {
			want[name] = fmt.Sprintf("%s%s (%s)", strconv.FormatFloat(limit.value, 'f', -1, 64), limit.unit, result.Enforcement[name])
		}
		if c.HasCgroup() && (name == "memory" || name == "pids") && result.Enforcement[name] == "kernel" && inKernel[name] != limit.value {
			t.Errorf("the cgroup's limit on %s is %v, but the plan says %s", name, inKernel[name], planned[name])
		}
	}
	if !maps.Equal(planned, want) {
		t.Errorf("the run had the limits %q, but the plan says %q", want, planned)
	}
	// The tmpfs also holds the root's generated files.
	if extra := blocks*blockSize - result.Limits["disk_bytes"]; extra < 0 || extra > 1<<20 {
		t.Errorf("/tmp holds %v bytes, but the plan says %s", blocks*blockSize, planned["disk"])
	}
}

// cgroupLimits reads the limits of the cgroups that hold a process, in either version.
func cgroupLimits(t *testing.T, p harness.Process) map[string]float64 {
	t.Helper()
	id := regexp.MustCompile(`jail[^/\n]*([0-9a-f]{16})[^/\n]*\n`).FindStringSubmatch(p.Read("cgroup"))
	if id == nil {
		t.Fatalf("the program is in no cgroup of its own:\n%s", p.Read("cgroup"))
	}
	limits := map[string]float64{}
	for _, dir := range harness.Cgroups(t, id[1]) {
		for file, name := range map[string]string{"memory.limit_in_bytes": "memory", "memory.max": "memory", "pids.max": "pids"} {
			text, _ := os.ReadFile(filepath.Join(dir, file))
			value, _ := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
			limits[name] = cmp.Or(value, limits[name])
		}
	}
	return limits
}

// snapshot describes every file beneath dir. A change time shows even a change that was undone.
func snapshot(c *harness.Caller, dir string) map[string]string {
	files := map[string]string{}
	c.Check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		c.Check(err)
		info, err := entry.Info()
		c.Check(err)
		files[path] = fmt.Sprint(info.Mode(), " changed at ", info.Sys().(*syscall.Stat_t).Ctim.Nano())
		if entry.Type().IsRegular() {
			files[path] += fmt.Sprintf(" %x", sha256.Sum256([]byte(c.ReadFile(path))))
		}
		return nil
	}))
	return files
}

func TestAPlanChangesNoFile(t *testing.T) {
	eachPolicy(t, func(t *testing.T, c *harness.Caller, flags []string) {
		c.Setenv("TMPDIR", c.Mkdir(c.Home+"/tmp"))
		all := filepath.Dir(c.Dir) // it holds the shares, HOME and JAIL_HOME
		for _, when := range []string{"before any run", "after a run"} {
			before := snapshot(c, all)
			planOf(c, append(flags, "--result", "result.json"))
			after := snapshot(c, all)
			either := maps.Clone(before)
			maps.Copy(either, after)
			for path := range either {
				if before[path] != after[path] {
					t.Errorf("%s, --plan changed %s from %q to %q", when, path, before[path], after[path])
				}
			}
			c.Jail(append(flags, "true")...).Run().WantCode(0)
		}
	})
}

// Other runs share this test's cgroups, so a snapshot of those would show their changes too. The
// system calls show only this one's, and also a cgroup that is made and removed again.
func TestAPlanChangesNoCgroup(t *testing.T) {
	harness.Need(t, "strace")
	harness.Long(t)
	change := regexp.MustCompile(`(?m)^\d+ +(?:mkdir|rmdir|unlink|write|open).*/sys/fs/cgroup.*$`)
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		changes := func(flags ...string) []string {
			trace := []string{"-f", "-y", "-b", "execve", "-o", "trace", "-e", "trace=%file,write", harness.Binary(t, "jail"), "-m", "100M"}
			c.Command("strace", slices.Concat(trace, flags, []string{"true"})...).Run().WantCode(0)
			return slices.DeleteFunc(change.FindAllString(c.ReadFile("trace"), -1), func(call string) bool {
				return strings.Contains(call, " open") && !strings.Contains(call, "O_WRONLY") && !strings.Contains(call, "O_RDWR")
			})
		}
		if calls := changes("--plan"); len(calls) > 0 {
			t.Errorf("--plan made the calls:\n%s", strings.Join(calls, "\n"))
		}
		if c.HasCgroup() && len(changes()) == 0 {
			t.Error("the trace does not show a real run changing its cgroup")
		}
	})
}
