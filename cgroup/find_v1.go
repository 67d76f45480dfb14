package cgroup

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// findV1 opens the caller's own cgroup in each hierarchy. v1 lets a cgroup
// hold both processes and children, so nothing has to move.
func findV1(own map[string]string) (*Parent, error) {
	parent, mounts := &Parent{}, newLocator()
	var devices []uint64
	var cause error
	for i, name := range controllerNames {
		f, device, err := openV1(mounts, name, own[name])
		if err != nil {
			if !errors.Is(cause, unix.EACCES) && !errors.Is(cause, unix.EROFS) { // those tell the most
				cause = err
			}
		} else if at := slices.Index(devices, device); at >= 0 { // co-mounted
			parent.places[at].has |= 1 << i
			f.close()
		} else {
			parent.places = append(parent.places, place{f, 1 << i})
			devices = append(devices, device)
		}
	}
	if has := parent.has(); has&cpuacct != 0 && has&limiters != 0 {
		return parent, nil
	}
	parent.close()
	switch {
	case errors.Is(cause, unix.EROFS):
		return nil, errors.New("cgroups are mounted read-only; " + fixReadOnly)
	case errors.Is(cause, unix.EACCES):
		return nil, errors.New("this host has cgroup v1, where only root can make cgroups; run as root, or boot with systemd.unified_cgroup_hierarchy=1")
	}
	return nil, fmt.Errorf("%w; mount the memory, cpu, cpuacct and pids controllers under %s, or boot with cgroup_no_v1=all", cause, usualMount)
}

func openV1(mounts *locator, controller, own string) (f folder, device uint64, err error) {
	if own == "" {
		return f, 0, errors.New("cgroup v1 has no " + controller + " controller here")
	}
	if f, err = mounts.open(controller, own); err != nil {
		return f, 0, err
	}
	var stat unix.Stat_t
	if err = f.access(".", unix.W_OK); err == nil {
		err = f.fail("stat", ".", unix.Fstat(f.fd, &stat))
	}
	if err != nil {
		f.close()
	}
	return f, stat.Dev, err
}
