package guest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/integration/internal/harness"
)

// A situation is somewhere that a user's shell can be.
type situation struct {
	name  string
	enter string // a script that runs "$@" there

	parent  string   // a pattern for where groups are made; "" for the shell's own cgroup
	limits  string   // that cgroup's memory.max, pids.max and cpu.max, if they matter
	lacks   []string // controllers that are not to be had
	refusal string   // part of the error, if there is to be no cgroup
}

const (
	userManager = `/user\.slice/user-1234\.slice/user@1234\.service`
	scope       = `/jail-\d+-[0-9a-f]+\.scope`

	// A service is stopped by an OOM kill anywhere in its cgroup, unless it is delegated.
	service       = `systemd-run --quiet --wait --pipe --collect -p MemoryMax=300M -p TasksMax=200 -p CPUQuota=150% `
	serviceLimits = "314572800 200 150000 100000"
)

var withSystemd = []situation{
	{name: "login", enter: `as-user "$@"`, parent: userManager + `/app\.slice` + scope},
	{name: "user service", enter: `as-user ` + service + `--user --slice=work "$@"`, parent: userManager + `/work\.slice` + scope, limits: serviceLimits},
	{name: "delegated user service", enter: `as-user ` + service + `--user -p Delegate=yes "$@"`, limits: serviceLimits},
	{name: "root service", enter: service + `--slice=work "$@"`, parent: `/work\.slice` + scope, limits: serviceLimits},
	{name: "delegated system service", enter: service + `-p User=tester -p Delegate=yes "$@"`, limits: serviceLimits},
	{name: "no user manager", enter: service + `-p User=nobody -E JAIL_HOME=/tmp/nobody "$@"`, refusal: "loginctl enable-linger 65534"},
}

const (
	newCgroup = `c=/sys/fs/cgroup/box$$; mkdir $c; echo $$ >$c/cgroup.procs; `
	asTester  = `exec setpriv --reuid=1234 --regid=1234 --clear-groups env HOME=/scratch/home "$@"`
)

var withoutSystemd = []situation{
	{name: "root cgroup", enter: `"$@"`},
	{name: "delegated subtree", enter: `as-user "$@"`},
	{name: "container", enter: `exec unshare -mpf --mount-proc sh -ec '` + newCgroup + `exec unshare -C "$@"' - sh -ec '
		umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; "$@"' - "$@"`},
	{name: "cgroup shared with another pid namespace", refusal: "another pid namespace",
		enter: newCgroup + `exec unshare -mpf --mount-proc "$@"`},
	{name: "cgroup bound over the mount", enter: newCgroup + `exec unshare -m sh -ec '
		mount --bind $0 /sys/fs/cgroup; "$@"' $c "$@"`},
	{name: "pids alone", lacks: []string{"memory", "cpu"}, enter: `c=/sys/fs/cgroup/box$$; mkdir -p $c/own
		echo +pids >$c/cgroup.subtree_control; chown -R 1234 $c/own; echo $$ >$c/own/cgroup.procs; ` + asTester},
	{name: "read-only", refusal: "read-only", enter: `exec unshare -m sh -ec '
		mount -o remount,bind,ro /sys/fs/cgroup; "$@"' - "$@"`},
	{name: "not delegated", refusal: "chown 1234", enter: newCgroup + asTester},
}

// hog needs more memory than hogLimit.
const (
	hog      = "dd if=/dev/zero of=/dev/null bs=32M count=1"
	hogLimit = 8 << 20
)

// A report is what one probe found.
type report struct {
	Refusal string
	Lacks   []string
	Parent  string
	Limits  string
	Usage   cgroup.Usage
}

// probe runs a hog in a group, and prints a report.
func probe() {
	var r report
	if err := r.fill(); err != nil {
		r.Refusal = err.Error()
	}
	line, _ := json.Marshal(r)
	fmt.Printf("probe %s\n", line)
}

func (r *report) fill() error {
	parent, err := cgroup.Find()
	if err != nil {
		return err
	}
	r.Lacks = parent.Lacks()
	parent.Sweep()
	g, err := parent.Create(fmt.Sprint("probe", os.Getpid()), cgroup.Limits{MemoryBytes: hogLimit, CPUs: 2, Pids: 9})
	if err != nil {
		return err
	}
	cmd := exec.Command("sh", "-c", "")
	_, joins := g.Entry()
	for i, fd := range joins {
		file, err := os.OpenFile(fmt.Sprint("/proc/self/fd/", fd), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
		cmd.Args[2] += fmt.Sprintf("echo 0 >&%d; ", 3+i)
	}
	cmd.Args[2] += "cat /proc/self/cgroup; exec " + hog
	out, _ := cmd.Output()
	if match := regexp.MustCompile(`:(/.*)jail-run-`).FindSubmatch(out); match != nil {
		r.Parent = path.Clean(string(match[1]))
	}
	for _, name := range []string{"memory.max", "pids.max", "cpu.max"} {
		text, _ := os.ReadFile(path.Join("/sys/fs/cgroup", r.Parent, name))
		r.Limits = strings.TrimSpace(r.Limits + " " + string(text))
	}
	if r.Usage, err = g.Usage(); err != nil {
		return err
	}
	return g.Remove()
}

// fromOneShell starts two probes and jail together, and one more probe afterwards, by when
// systemd would have answered an OOM kill by stopping the shell.
const fromOneShell = `
echo "shell $(sed -n 's/^0:://p' /proc/self/cgroup)"
"$1" --plan true >/dev/null; echo "planned $(sed -n 's/^0:://p' /proc/self/cgroup)"
"$0" probe & "$0" probe &
printf 'jail %s\n' "$("$1" --json -m 8M ` + hog + `)"
wait; "$0" probe; echo survived`

func trySituations(t *testing.T, situations []situation) {
	for _, s := range situations {
		t.Run(s.name, s.try)
	}
}

func (s situation) try(t *testing.T) {
	// From a file, since systemd would expand the variables on a command line.
	script := path.Join(os.TempDir(), "from-one-shell")
	must(t, os.WriteFile(script, []byte(strings.NewReplacer("$0", program("guest.test"), "$1", program("jail")).Replace(fromOneShell)), 0o644))
	out, err := exec.Command("sh", "-ec", s.enter, "-", "/bin/sh", script).CombinedOutput()
	defer func() {
		if t.Failed() {
			t.Logf("output:\n%s", out)
		}
	}()
	lines := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		kind, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		lines[kind] = append(lines[kind], rest)
	}
	if err != nil || len(lines["probe"]) != 3 || len(lines["jail"]) != 1 || lines["survived"] == nil {
		t.Fatalf("the shell did not finish: %v", err)
	}

	if !slices.Equal(lines["planned"], lines["shell"]) {
		t.Errorf("--plan moved the shell from %v to %v", lines["shell"], lines["planned"])
	}
	if s.parent == "" {
		s.parent = regexp.QuoteMeta(lines["shell"][0])
	}
	limited := s.refusal == "" && !slices.Contains(s.lacks, "memory")
	for _, line := range lines["probe"] {
		var r report
		must(t, json.Unmarshal([]byte(line), &r))
		switch {
		case s.refusal != "" || r.Refusal != "":
			if s.refusal == "" || !strings.Contains(r.Refusal, s.refusal) || strings.Contains(r.Refusal, "\n") {
				t.Errorf("refused with %q, want %q", r.Refusal, s.refusal)
			}
		case !regexp.MustCompile("^" + s.parent + "$").MatchString(r.Parent):
			t.Errorf("the group was made in %q, want %s", r.Parent, s.parent)
		case s.limits != "" && r.Limits != s.limits:
			t.Errorf("the group is under limits %q, want %q", r.Limits, s.limits)
		case !slices.Equal(r.Lacks, s.lacks) || (r.Usage.OOMKills > 0) != limited || r.Usage.CPUTime == 0:
			t.Errorf("lacks %v, usage %+v", r.Lacks, r.Usage)
		}
	}

	var result struct {
		Status      string
		Layers      struct{ Cgroup string }
		Enforcement struct{ Memory string }
	}
	must(t, json.Unmarshal([]byte(lines["jail"][0]), &result))
	if (result.Layers.Cgroup == "none") != (s.refusal != "") || (result.Enforcement.Memory == "kernel") != limited ||
		limited && result.Status != "memory" || result.Status == "error" {
		t.Errorf("jail reports %+v", result)
	}
}

func shell(t *testing.T, script string) string {
	t.Helper()
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func testScopeStopsWithUnit(t *testing.T) {
	// jail is not the main process, which systemd would signal wherever it is.
	shell(t, `systemd-run --quiet --unit=caller --slice=stopped sh -c '`+program("jail")+` sleep 600; true'`)
	const scopes = "find /sys/fs/cgroup/stopped.slice -name 'jail-*.scope' 2>/dev/null || true"
	harness.Eventually(t, "a scope", func() bool { return shell(t, scopes) != "" })
	shell(t, "systemctl stop caller")
	harness.Eventually(t, "the scope to go", func() bool { return shell(t, scopes) == "" })
}

// testV1Layouts has cpu and cpuacct co-mounted. Memory stays with v2, which cannot give it up
// while pages are charged to removed cgroups.
func testV1Layouts(t *testing.T) {
	shell(t, `for d in $(find /sys/fs/cgroup -depth -type d); do echo -cpu -pids >$d/cgroup.subtree_control; done
		umount -l /sys/fs/cgroup; mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup
		mkdir cpu,cpuacct pids; ln -s cpu,cpuacct cpu; ln -s cpu,cpuacct cpuacct`)
	for _, controllers := range []string{"cpu,cpuacct", "pids"} {
		harness.Eventually(t, "v2 to release "+controllers, func() bool {
			return exec.Command("mount", "-t", "cgroup", "-o", controllers, "none", "/sys/fs/cgroup/"+controllers).Run() == nil
		})
	}
	const box = `for c in /sys/fs/cgroup/cpu /sys/fs/cgroup/pids; do mkdir -p $c/box; echo $$ >$c/box/cgroup.procs; done; `
	trySituations(t, []situation{
		{name: "co-mounted", parent: "/box", lacks: []string{"memory"}, enter: box + `"$@"`},
		{name: "container", parent: "/box", lacks: []string{"memory"}, enter: box + `exec unshare -m sh -ec '
			for c in /sys/fs/cgroup/cpu /sys/fs/cgroup/pids; do mount --bind $c/box $c; done; "$@"' - "$@"`},
		{name: "user", refusal: "only root", enter: asTester},
	})
}
