package hosted

import (
	"path"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	v1 "github.com/containerd/cgroups/v3/cgroup1/stats"
	"github.com/containerd/cgroups/v3/cgroup2"

	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/transfer"
)

// Metrics are what a session uses at one moment.
type Metrics struct {
	At time.Time
	// CPUTime is summed over all processes since the start.
	CPUTime time.Duration
	// MemoryBytes includes CacheBytes, which is files in memory.
	MemoryBytes, CacheBytes int64
	DiskBytes               int64
}

// Metrics reads the session's cgroup or, if that does not count both memory and time, its /proc.
func (s *Session) Metrics() (m Metrics, err error) {
	err = s.backend.WhileOpen(func() error {
		scratch := limits.ScratchBytes(s.backend.Stage())
		m.At, m.DiskBytes = time.Now(), scratch
		if trees := attachment[*transfer.Trees](s); trees != nil {
			m.DiskBytes += trees.BytesOnDisk()
		}
		memory, v2 := s.backend.CgroupFolder("memory")
		if cpu, _ := s.backend.CgroupFolder("cpuacct"); memory != "" && v2 {
			return m.readV2(memory)
		} else if memory != "" && cpu != "" {
			return m.readV1(memory, cpu)
		}
		m.CPUTime, m.MemoryBytes = limits.Measure(s.backend.Proc())
		m.MemoryBytes, m.CacheBytes = m.MemoryBytes+scratch, scratch
		return nil
	})
	return m, err
}

func loadV2(folder string) (*cgroup2.Manager, error) {
	return cgroup2.Load("/"+path.Base(folder), cgroup2.WithMountpoint(path.Dir(folder)))
}

func (m *Metrics) readV2(folder string) error {
	group, err := loadV2(folder)
	if err != nil {
		return err
	}
	stats, err := group.StatFiltered(cgroup2.StatCPU | cgroup2.StatMemory)
	m.CPUTime = time.Duration(stats.GetCPU().GetUsageUsec()) * time.Microsecond
	m.MemoryBytes, m.CacheBytes = int64(stats.GetMemory().GetUsage()), int64(stats.GetMemory().GetFile())
	return err
}

func (m *Metrics) readV1(memory, cpu string) error {
	// The library puts the controller's name after its root, and our folders are whole paths.
	const up = ".."
	stats := &v1.Metrics{CPU: &v1.CPUStat{Usage: new(v1.CPUUsage)}}
	if err := cgroup1.NewMemory("/", cgroup1.OptionalSwap(), cgroup1.IgnoreModules("kmem")).Stat(up+memory, stats); err != nil {
		return err
	}
	err := cgroup1.NewCpuacct("/").Stat(up+cpu, stats)
	m.CPUTime = time.Duration(stats.GetCPU().GetUsage().GetTotal())
	m.MemoryBytes, m.CacheBytes = int64(stats.GetMemory().GetUsage().GetUsage()), int64(stats.GetMemory().GetTotalCache())
	return err
}
