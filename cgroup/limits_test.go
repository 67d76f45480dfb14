package cgroup

import (
	"math"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
)

type readBack struct {
	memory, swap, pids uint64
	cpu                string // quota and period
}

// containerdReads finds g by the caller's own path, not by our descriptors.
// Its managers cannot read a CPU quota.
func containerdReads(t *testing.T, g *Group) readBack {
	file := func(name string) string {
		f, _ := g.parent.with(cpu)
		text, err := os.ReadFile(filepath.Join(f.path, g.name, name))
		must(t, err)
		return strings.TrimSpace(string(text))
	}
	if g.parent.v2 {
		own, err := cgroup2.PidGroupPath(os.Getpid())
		must(t, err)
		manager, err := cgroup2.Load(path.Join(strings.TrimSuffix(own, callersLeaf), g.name))
		must(t, err)
		stat, err := manager.Stat()
		must(t, err)
		return readBack{stat.Memory.UsageLimit, stat.Memory.SwapLimit, stat.Pids.Limit, file("cpu.max")}
	}
	manager, err := cgroup1.Load(cgroup1.NestedPath(g.name))
	must(t, err)
	stat, err := manager.Stat(cgroup1.IgnoreNotExist)
	must(t, err)
	limit := stat.Memory.Usage.Limit
	return readBack{limit, max(stat.Memory.Swap.Limit, limit) - limit, stat.Pids.Limit, file("cpu.cfs_quota_us") + " " + file("cpu.cfs_period_us")}
}

func TestLimitsReadBack(t *testing.T) {
	parent := needParent(t)
	for limits, want := range map[Limits]readBack{
		{64 << 20, 0.5, 17}:            {64 << 20, 0, 17, "50000 100000"},
		{1 << 20, 0.001, 1}:            {1 << 20, 0, 1, "1000 1000000"},
		{1 << 50, 0.0099, math.MaxInt}: {1 << 50, 0, maxPids, "9900 1000000"},
	} {
		if got := containerdReads(t, create(t, parent, limits)); got != want {
			t.Errorf("%+v: got %+v, want %+v", limits, got, want)
		}
	}
}

func TestHugeLimitsAreAccepted(t *testing.T) {
	for _, cpus := range []float64{1e6, 1e30, math.Inf(1)} {
		g := create(t, needParent(t), Limits{math.MaxInt64, cpus, math.MaxInt})
		must(t, inside(g, "true").Run())
	}
}
