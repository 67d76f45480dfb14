package cgroup

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// callersLeaf takes the processes of the caller's cgroup, since a v2 cgroup
// cannot both hold processes and limit its children.
const callersLeaf = "jail-callers"

// openV2 opens cgroup own as a parent of groups. control is enableControllers or, to change nothing, offeredControllers.
func openV2(own string, control func(folder) (controllers, error)) (*Parent, error) {
	if path.Base(own) == callersLeaf { // an earlier run moved its caller here
		own = path.Dir(own)
	}
	home, err := newLocator().open("", own)
	if err != nil {
		return nil, fmt.Errorf("%w; mount -t cgroup2 none %s", err, usualMount)
	}
	has, err := control(home)
	if err != nil {
		home.close()
		return nil, err
	}
	return &Parent{v2: true, hierarchies: []hierarchy{{home, has | cpuacct}}}, nil
}

// offeredControllers gives the controllers that the caller could enable for home's children.
func offeredControllers(home folder) (controllers, error) {
	// Entering a child takes write access to the common ancestor's cgroup.procs.
	err := errors.Join(home.access(".", unix.W_OK), home.access("cgroup.procs", unix.W_OK))
	if errors.Is(err, unix.EROFS) {
		return 0, errors.New("cgroups are mounted read-only; " + fixReadOnly)
	} else if err != nil {
		return 0, fmt.Errorf("cgroup %s is not delegated to this user; as root, chown %d that folder and its cgroup.procs and cgroup.subtree_control", home.path, unix.Getuid())
	}
	offered := readControllers(home, "cgroup.controllers")
	if offered == 0 {
		return 0, fmt.Errorf("cgroup %s has no memory, cpu or pids controller; as root, write +memory +cpu +pids to cgroup.subtree_control in each cgroup above it", home.path)
	}
	return offered, nil
}

// enableControllers enables for home's children each controller that home has.
// Parallel runs may all be doing so: every step can be repeated.
func enableControllers(home folder) (controllers, error) {
	offered, err := offeredControllers(home)
	if err != nil || readControllers(home, "cgroup.subtree_control") == offered {
		return offered, err
	}
	if home.access("cgroup.type", unix.F_OK) != nil { // the true root may keep its processes
		err = enable(home, offered)
	} else {
		err = vacateAndEnable(home, offered)
	}
	if err != nil {
		return 0, fmt.Errorf("%w; start jail in a delegated cgroup of its own", err)
	}
	return offered, nil
}

func enable(f folder, c controllers) error {
	return f.write("cgroup.subtree_control", "+"+strings.Join((c&limiters).names(), " +"))
}

func readControllers(f folder, name string) (set controllers) {
	text, _ := f.read(name)
	for word := range strings.FieldsSeq(string(text)) {
		if i := slices.Index(controllerNames[:], word); i >= 0 {
			set |= 1 << i
		}
	}
	return set
}

func (g *Group) buildV2(l Limits) (err error) {
	if err := g.makeFolders("cgroup.procs"); err != nil {
		return err
	}
	if g.dir, err = g.parent.hierarchies[0].open(g.name, unix.O_PATH|unix.O_DIRECTORY); err != nil {
		return err
	}
	if err := g.admitSpawner(); err != nil {
		return err
	}
	g.outerRefused = g.parent.refused()
	return g.limit(l, g.limitMemoryV2, g.limitCPUV2)
}

func (g *Group) limitMemoryV2(f folder, size string) error {
	if err := f.write(g.name+"/memory.max", size); err != nil {
		return err
	}
	err := f.write(g.name+"/memory.swap.max", "0")
	if !errors.Is(err, unix.ENOENT) {
		return err
	}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil && info.Totalswap == 0 {
		return nil
	}
	return errors.New("this host has swap but does not account for it; boot with swapaccount=1")
}

func (g *Group) limitCPUV2(f folder, quota, period int64) error {
	return f.write(g.name+"/cpu.max", decimal(quota)+" "+decimal(period))
}

func (g *Group) usageV2(read counterReader) Usage {
	return Usage{
		CPUTime:         time.Duration(read(cpuacct, "cpu.stat", "usage_usec")) * time.Microsecond,
		PeakMemoryBytes: read(memory, "memory.peak", ""),
		OOMKills:        read(memory, "memory.events", "oom_kill"),
		PidsRefused:     max(read(pids, "pids.events", "max"), g.parent.refused()-g.outerRefused),
	}
}

// admitSpawner lets the user that Divide named start a child in the group.
func (g *Group) admitSpawner() error {
	if g.spawnerUID == 0 {
		return nil
	}
	return g.parent.hierarchies[0].fail("give away", g.name+"/cgroup.procs", unix.Fchown(g.joins[0], g.spawnerUID, -1))
}

// refused counts the forks refused by the limit of the group that p is nested
// in. From Linux 6.11, v2 counts them there and not where the fork was tried.
func (p *Parent) refused() int64 {
	if !p.v2 || p.owner == nil {
		return 0
	}
	n, _ := p.hierarchies[0].number("pids.events", "max")
	return n
}

func vacateAndEnable(home folder, offered controllers) error {
	err := home.mkdir(callersLeaf)
	made := err == nil
	if !made && !errors.Is(err, unix.EEXIST) {
		return err
	}
	// A process that forks as it is moved can leave a child behind.
	err = retry(emptyTimeout, func() error {
		if err := moveAll(home, ".", callersLeaf); err != nil {
			return err
		}
		return enable(home, offered)
	})
	if err != nil && made {
		_ = moveAll(home, callersLeaf, ".")
		_ = home.rmdir(callersLeaf)
	}
	return err
}

// moveAll returns EBUSY unless it sees from empty. Enabling only cpu or pids
// over a straggler would succeed, and turn the subtree into a threaded one.
func moveAll(home folder, from, to string) error {
	list, err := home.members(from)
	if err != nil {
		return err
	}
	for _, pid := range list {
		if pid == 0 {
			continue
		}
		if err := home.write(to+"/cgroup.procs", strconv.Itoa(pid)); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	// cgroup.procs can go on listing a process whose first thread has exited.
	threads, err := home.read(from + "/cgroup.threads")
	switch {
	case slices.Contains(strings.Fields(string(threads)), "0"):
		return errors.New("cgroup " + home.path + " holds processes of another pid namespace")
	case len(threads) > 0:
		return home.fail("empty", from, unix.EBUSY)
	}
	return err
}
