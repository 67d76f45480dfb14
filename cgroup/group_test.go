package cgroup

import (
	"crypto/rand"
	"errors"
	"io"
	"math"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// hog asks for 64 MiB and touches it.
const hog = "dd if=/dev/zero of=/dev/null bs=64M count=1 2>/dev/null"

func TestGroupIsBeneathTheCaller(t *testing.T) {
	parent := needParent(t)
	g := create(t, parent, Limits{})
	own, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	commands := []*exec.Cmd{inside(g, "cat /proc/self/cgroup")}
	if dir, _ := g.Entry(); parent.v2 {
		cmd := exec.Command("cat", "/proc/self/cgroup")
		cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: dir}
		commands = append(commands, cmd)
	} else if dir != -1 {
		t.Errorf("dir is %d on v1", dir)
	}
	for _, cmd := range commands {
		out, err := cmd.Output()
		must(t, err)
		moved := 0
		for line := range strings.Lines(string(own)) {
			line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), callersLeaf)
			moved += strings.Count(string(out), strings.TrimSuffix(line, "/")+"/"+g.name+"\n")
		}
		if moved != len(parent.hierarchies) {
			t.Errorf("the caller is in\n%s\nand the program in\n%s", own, out)
		}
	}
}

func TestOOMKillEndsOnlyTheOffender(t *testing.T) {
	const limit = 24 << 20
	g := create(t, needParent(t), Limits{MemoryBytes: limit})
	out, err := inside(g, hog+"; echo $?").Output()
	must(t, err)
	u := usage(t, g)
	if string(out) != "137\n" || u.OOMKills != 1 || u.PeakMemoryBytes < limit/2 || u.PeakMemoryBytes > limit+1<<20 {
		t.Errorf("output %q, usage %+v", out, u)
	}
}

func TestZeroLiftsLimits(t *testing.T) {
	g := create(t, needParent(t), Limits{})
	must(t, inside(g, hog).Run())
	if u := usage(t, g); u.OOMKills != 0 || u.PidsRefused != 0 || u.PeakMemoryBytes < 64<<20 || u.CPUTime <= 0 {
		t.Errorf("usage %+v", u)
	}
}

const forkEight = "for i in 1 2 3 4 5 6 7 8; do sleep 60 >/dev/null & echo started; done"

func TestPidsLimitRefusesForks(t *testing.T) {
	g := create(t, needParent(t), Limits{Pids: 4})
	out, _ := inside(g, "exec 2>/dev/null; "+forkEight).Output()
	if n, u := strings.Count(string(out), "started"), usage(t, g); n != 3 || u.PidsRefused == 0 {
		t.Errorf("%d children started, usage %+v", n, u)
	}
}

func TestCPULimitThrottles(t *testing.T) {
	g := create(t, needParent(t), Limits{CPUs: 0.1})
	began := time.Now()
	startReady(t, inside(g, "echo ready; i=0; while [ $i -lt 50000000 ]; do i=$((i+1)); done"))
	for usage(t, g).CPUTime < 150*time.Millisecond || throttledPeriods(t, g) == 0 {
		if time.Since(began) > time.Minute {
			t.Fatalf("never throttled: %+v", usage(t, g))
		}
		time.Sleep(20 * time.Millisecond)
	}
	// Load can only lower the share.
	if used, wall := usage(t, g).CPUTime, time.Since(began); used > wall/4 {
		t.Errorf("used %v in %v", used, wall)
	}
}

func throttledPeriods(t *testing.T, g *Group) int64 {
	f, _ := g.parent.with(cpu)
	n, err := f.number(g.name+"/cpu.stat", "nr_throttled")
	must(t, err)
	return n
}

func TestBadRequestsLeaveNothing(t *testing.T) {
	parent, id := needParent(t), rand.Text()
	for _, l := range []Limits{{MemoryBytes: -1}, {Pids: -1}, {CPUs: -1}, {CPUs: 0.0009}, {CPUs: math.NaN()}} {
		if _, err := parent.Create(id, l); err == nil || folders(parent, groupPrefix+id) != 0 {
			t.Errorf("%+v: error %v", l, err)
		}
	}
	for _, id := range []string{"", "a/b", "a/../b", "a.scope", "a\nb", strings.Repeat("a", 129)} {
		if _, err := parent.Create(id, Limits{}); err == nil || !strings.Contains(err.Error(), "bad cgroup id") {
			t.Errorf("id %q: error %v", id, err)
		}
	}
}

func TestFailureHalfwayLeavesNothing(t *testing.T) {
	outer := create(t, needParent(t), Limits{})
	nest, err := outer.Nest()
	must(t, err)
	last := nest.hierarchies[len(nest.hierarchies)-1]
	want := 0
	if nest.v2 { // the limit's file will be missing
		must(t, last.write("cgroup.subtree_control", "-pids"))
	} else { // the last hierarchy's folder is somebody else's
		must(t, last.mkdir(groupPrefix+"half"))
		want = 1
	}
	if _, err := nest.Create("half", Limits{Pids: 5}); err == nil {
		t.Fatal("no error")
	}
	if n, open := folders(nest, groupPrefix+"half"), cgroupDescriptors(groupPrefix+"half"); n != want || open != 0 {
		t.Errorf("%d folders, want %d; %d descriptors", n, want, open)
	}
}

func TestNestSharesLimits(t *testing.T) {
	parent := needParent(t)
	outer := create(t, parent, Limits{MemoryBytes: 24 << 20, CPUs: 1, Pids: 4})
	nest, err := outer.Nest()
	must(t, err)

	// v1 refuses a quota above an ancestor's.
	hungry := create(t, nest, Limits{MemoryBytes: 1 << 30, CPUs: 2})
	if err := inside(hungry, hog).Run(); err == nil || usage(t, hungry).OOMKills != 1 {
		t.Errorf("error %v, usage %+v", err, usage(t, hungry))
	}
	forker := create(t, nest, Limits{})
	_ = inside(forker, forkEight).Run()
	if u := usage(t, forker); u.PidsRefused == 0 || u.OOMKills != 0 {
		t.Errorf("usage %+v", u)
	}
	if u := usage(t, create(t, nest, Limits{})); u.PidsRefused != 0 {
		t.Errorf("a new group has usage %+v", u)
	}
	if sum := usage(t, hungry).CPUTime; usage(t, outer).CPUTime < sum {
		t.Errorf("the nest has used less than its child's %v", sum)
	}

	must(t, outer.Kill())
	must(t, outer.Remove())
	if n := folders(parent, outer.name); n != 0 {
		t.Errorf("%d folders left", n)
	}
	_, createErr := nest.Create("late", Limits{})
	_, usageErr := forker.Usage()
	if !errors.Is(createErr, errRemoved) || !errors.Is(usageErr, errRemoved) {
		t.Errorf("after Remove: %v, %v", createErr, usageErr)
	}
}

func TestKillEndsForkingProcesses(t *testing.T) {
	g := create(t, needParent(t), Limits{Pids: 64, CPUs: 0.5})
	output := startReady(t, inside(g, `for chain in 1 2 3; do
		(i=0; while [ $i -lt 15 ]; do setsid sleep 120 & i=$((i+1)); done) &
	done; echo ready; exec sleep 120`))
	must(t, g.Kill())
	_, err := io.ReadAll(output)
	must(t, err)
}

func TestRemoveIfEmptySparesAGroupInUse(t *testing.T) {
	parent := needParent(t)
	g := create(t, parent, Limits{})
	startReady(t, inside(g, "echo ready; exec sleep 120"))
	if g.RemoveIfEmpty() || folders(parent, g.name) != len(parent.hierarchies) {
		t.Error("a group with a process was removed")
	}
	must(t, g.Kill())
	for deadline := time.Now().Add(time.Minute); !g.RemoveIfEmpty() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if folders(parent, g.name) != 0 {
		t.Error("an empty group was not removed")
	}
}

func TestRemoveClosesDescriptors(t *testing.T) {
	parent := needParent(t)
	g := create(t, parent, Limits{})
	_, err := g.Nest()
	must(t, err)
	before := cgroupDescriptors(g.name)
	must(t, g.Remove())
	if after := cgroupDescriptors(g.name); before == 0 || after != 0 || folders(parent, g.name) != 0 {
		t.Errorf("%d descriptors before, %d after", before, after)
	}
}

func BenchmarkFind(b *testing.B) {
	needParent(b)
	for b.Loop() {
		parent, err := find(enableControllers, claimWithManager)
		must(b, err)
		parent.close()
	}
}

func BenchmarkCreateUsageRemove(b *testing.B) {
	parent := needParent(b)
	for b.Loop() {
		g, err := parent.Create(rand.Text(), Limits{MemoryBytes: 2 << 30, CPUs: 2, Pids: 512})
		must(b, err)
		usage(b, g)
		must(b, g.Remove())
	}
}
