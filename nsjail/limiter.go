package nsjail

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/nsjail/internal/procfs"
	"github.com/jail/jail/nsjail/internal/wire"
)

// How a limit is enforced.
const (
	byKernel  = "kernel"
	byPolling = "polled"
	byNothing = "none"
)

// The controllers, as cgroup.Parent.Lacks names them.
const (
	controlMemory = "memory"
	controlCPU    = "cpu"
	controlPids   = "pids"
)

// A limiter holds a run to its memory, CPU and process limits: with a cgroup
// where there is one, and with substitutes for whatever that lacks.
type limiter struct {
	*spec
	parent *cgroup.Parent
	group  *cgroup.Group
	lacks  []string
	// enclosure, in a session on v2, holds PID 1 beside group.
	enclosure *cgroup.Group
	watcher   *watcher
	polling   *poller
	// given is the memory of the files that the supervisor made for the program, besides the stage's.
	given int64
	swept chan struct{}
}

// usage is what a run consumed.
type usage struct {
	cpuTime     time.Duration
	peakBytes   int64
	memoryKills int64
	pidsHit     bool
}

// findLimiter takes the place that cgroups are made in, and decides how the limits will be enforced.
func findLimiter(s *spec, find func() (*cgroup.Parent, error)) (l *limiter, err error) {
	l = &limiter{spec: s}
	if s.waives(Cgroup) {
		return l, l.doWithout(nil)
	}
	if l.parent, err = find(); err != nil {
		return l, l.doWithout(err)
	}
	if l.lacks = l.parent.Lacks(); len(l.lacks) > 0 {
		return l, l.substitute(fmt.Errorf("the cgroup lacks the %s controller; delegate it (jailctl doctor says how)", strings.Join(l.lacks, " and ")))
	}
	return l, nil
}

func (l *limiter) doWithout(cause error) error {
	l.parent, l.lacks = nil, []string{controlMemory, controlCPU, controlPids}
	if cause != nil {
		cause = fmt.Errorf("no usable cgroup: %w", cause)
	}
	return l.substitute(cause)
}

// substitute arranges stand-ins for the controllers that are lacking.
func (l *limiter) substitute(cause error) error {
	if cause != nil && slices.Contains(l.policy.Require, Cgroup) {
		return fmt.Errorf("--require cgroup: %w", cause)
	} else if cause != nil {
		l.warn(cause.Error() + "; using substitute limits (--without cgroup silences this)")
	}
	if slices.Contains(l.lacks, controlPids) {
		l.spawn.MaxTasks = l.limits.Pids
		if l.setup.Bare && l.limits.Pids > 0 {
			l.spawn.OtherTasks = hostTasks(l.identity.uid)
			l.unconfine("--pids is counted together with the user's other processes")
		}
	}
	if slices.Contains(l.lacks, controlMemory) && l.limits.MemoryBytes > 0 {
		l.unconfine(uncountedMemory)
	}
	if slices.Contains(l.lacks, controlCPU) {
		l.spawn.Affinity = someCPUs(l.limits.CPUs)
	}
	return nil
}

// someCPUs picks enough of our processors for a limit, or nil if it needs them all.
func someCPUs(limit float64) *unix.CPUSet {
	var cpus unix.CPUSet
	wanted := int(math.Ceil(limit))
	if wanted == 0 || unix.SchedGetaffinity(0, &cpus) != nil || cpus.Count() <= wanted {
		return nil
	}
	// At random, so that parallel sandboxes do not crowd onto the same ones.
	var ours []int
	for cpu := 0; len(ours) < cpus.Count(); cpu++ {
		if cpus.IsSet(cpu) {
			ours = append(ours, cpu)
		}
	}
	for _, i := range rand.Perm(len(ours))[wanted:] {
		cpus.Clear(ours[i])
	}
	return &cpus
}

// create makes the cgroup, if there is to be one, for the program to be born in.
func (l *limiter) create(id string) (err error) {
	if l.parent == nil {
		return nil
	}
	if l.group, err = l.parent.Create(id, l.groupLimits()); err != nil {
		return l.doWithout(err)
	}
	l.swept = make(chan struct{})
	go func() {
		l.parent.Sweep()
		close(l.swept)
	}()
	return l.offerGroup()
}

func (l *limiter) groupLimits() cgroup.Limits {
	return cgroup.Limits{MemoryBytes: l.limits.MemoryBytes, CPUs: l.limits.CPUs, Pids: l.limits.Pids}
}

// offerGroup puts the ways into the cgroup in the spawn.
func (l *limiter) offerGroup() (err error) {
	dir, joins := l.group.Entry()
	if dir >= 0 {
		if l.spawn.CgroupDir, err = duplicate(dir); err != nil {
			return err
		}
	}
	for _, join := range joins {
		file, err := duplicate(join)
		if err != nil {
			return err
		}
		l.spawn.CgroupJoins = append(l.spawn.CgroupJoins, file)
	}
	return nil
}

// watchThrough gives the substitutes the room's /proc, if there are any.
func (l *limiter) watchThrough(proc procfs.Reader) {
	if len(l.lacks) == 0 {
		return
	}
	l.watcher = &watcher{Reader: proc, maxTasks: l.spawn.MaxTasks}
	if slices.Contains(l.lacks, controlMemory) {
		l.watcher.maxBytes = l.limits.MemoryBytes
	}
}

// countHeld has the watcher count what the whole sandbox holds from now on.
func (l *limiter) countHeld(ready *wire.Ready, warn func(string)) {
	if w := l.watcher; w != nil {
		w.held, w.warn = &heldMemory{ready: ready, given: l.given}, warn
		// Without namespaces the scratch folder shares its filesystem with the host.
		if l.setup.Bare {
			w.held.ready = new(wire.Ready)
		}
		w.held.stage = deviceOf(w.held.ready.Stage)
		w.held.given += scratchBytes(w.held.ready.Stage)
	}
}

// idlePause is the longest between two looks at processes that use no processor time.
const idlePause = 100 * time.Millisecond

// poll returns a poller that runs the watcher and keeps the CPU time limit, or nil if there is neither.
func (l *limiter) poll(outOfCPUTime func()) *poller {
	w, maxCPU := l.watcher, l.policy.CPUTime
	if w == nil && maxCPU <= 0 {
		return nil
	}
	var cpuTime time.Duration
	lastBusy := time.Now()
	return startPolling(pollEvery, func() time.Duration {
		began := time.Now()
		if w != nil && !w.look() && l.spawn.Resident {
			lastBusy = time.Time{}
			return untilWoken
		}
		if maxCPU > 0 && l.usage(&wire.Exited{}).cpuTime >= maxCPU {
			outOfCPUTime()
		}
		if w == nil || w.cpuTime != cpuTime || lastBusy.IsZero() {
			lastBusy = began
		}
		if w != nil {
			cpuTime = w.cpuTime
		}
		// Looking takes at most a tenth of a processor, up to a point.
		return min(max(pollEvery, 10*time.Since(began), min(time.Since(lastBusy)/10, idlePause)), 10*pollEvery)
	})
}

// memoryKills counts the processes that the memory limit has killed so far.
func (l *limiter) memoryKills() (kills int64) {
	if l.watcher != nil {
		kills = l.watcher.memoryKills.Load()
	}
	if l.group != nil {
		counted, _ := l.group.Usage()
		kills += counted.OOMKills
	}
	return kills
}

// usage combines what the cgroup, the watcher and PID 1 saw.
func (l *limiter) usage(exited *wire.Exited) usage {
	used := usage{exited.CPUTime, exited.LargestBytes, exited.MemoryKills, exited.PidsHit}
	if w := l.watcher; w != nil {
		used = usage{max(used.cpuTime, w.cpuTime), max(used.peakBytes, w.peakBytes), w.memoryKills.Load(), w.pidsHit}
		used.pidsHit = used.pidsHit || w.maxTasks > 0 && exited.Stragglers > 0 && exited.Stragglers+1 >= w.maxTasks
	}
	if l.group == nil {
		return used
	}
	if counted, err := l.group.Usage(); err == nil {
		used.cpuTime = counted.CPUTime
		used.memoryKills += counted.OOMKills
		used.pidsHit = used.pidsHit || counted.PidsRefused > 0
		if counted.PeakMemoryBytes > 0 {
			used.peakBytes = counted.PeakMemoryBytes
		}
	}
	return used
}

func (l *limiter) version() string {
	if l.parent == nil {
		return "none"
	}
	return l.parent.Version()
}

func (l *limiter) enforcement() map[string]string {
	how := func(limited bool, controller, substitute string) string {
		switch {
		case !limited:
			return byNothing
		case controller == "" || slices.Contains(l.lacks, controller):
			return substitute
		}
		return byKernel
	}
	disk := byKernel
	if l.files.onDisk {
		disk = byPolling
	}
	return map[string]string{
		limitMemory:  how(l.limits.MemoryBytes > 0, controlMemory, byPolling),
		limitCPUs:    how(l.limits.CPUs > 0, controlCPU, byNothing), // the program may widen its affinity
		limitPids:    how(l.limits.Pids > 0, controlPids, byKernel),
		limitDisk:    how(l.limits.DiskBytes > 0 && !l.setup.Bare, "", disk),
		limitTimeout: how(l.limits.TimeoutMS > 0, "", byPolling),
		limitCPUTime: how(l.limits.CPUTimeMS > 0, "", byPolling),
		limitOutput:  how(l.limits.MaxOutputBytes > 0, "", byPolling),
	}
}

func (l *limiter) close() {
	wire.CloseAll(append(l.spawn.CgroupJoins, l.spawn.CgroupDir)...)
	if l.group != nil {
		if l.setup.Bare {
			_ = l.group.Kill() // in case the program killed the process that ends the tree
		}
		_ = l.group.Remove() // the next run sweeps what this one cannot remove
		if l.enclosure != nil {
			_ = l.enclosure.Remove()
		}
		<-l.swept
	}
}
