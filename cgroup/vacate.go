package cgroup

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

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
		return enable(home, ".", offered)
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
