package cgroup

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Probe predicts what [Find] would give, and changes nothing. The Parent is good
// only for its Version and Lacks, which a scope from systemd may not bear out.
func Probe() (*Parent, error) {
	parent, err := find(probeV2)
	if err != nil {
		return nil, err
	}
	defer parent.close()
	return &Parent{v2: parent.v2, hierarchies: []hierarchy{{has: parent.has()}}}, nil
}

func probeV2(own string) (*Parent, error) { return chooseV2(own, probeOwn, probeManager) }

func probeOwn(own string) (*Parent, error) { return openV2(own, offeredControllers) }

// Throttled counts the periods in which a cgroup has met its CPU quota. The
// name is as /proc/PID/cgroup gives it for the cpu controller.
func Throttled(name string) (int64, error) {
	locator := newLocator()
	f, err := locator.open("cpu", name)
	if err != nil {
		f, err = locator.open("", name)
	}
	if err != nil {
		return 0, err
	}
	defer f.close()
	return f.number("cpu.stat", "nr_throttled")
}

const fixReadOnly = "give the container a writable cgroup of its own (Podman: --systemd=always; Docker 28 or later: --security-opt writable-cgroups=true)"

// explainV1 adds the fix to the reason why no v1 hierarchy could be used.
func explainV1(cause error) error {
	switch {
	case errors.Is(cause, unix.EROFS):
		return errors.New("cgroups are mounted read-only; " + fixReadOnly)
	case errors.Is(cause, unix.EACCES):
		return errors.New("this host has cgroup v1, where only root can make cgroups; run as root, or boot with systemd.unified_cgroup_hierarchy=1")
	}
	return fmt.Errorf("%w; mount the memory, cpu, cpuacct and pids controllers under %s, or boot with cgroup_no_v1=all", cause, usualMount)
}
