package cgroup

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// callersLeaf takes the processes of the caller's cgroup, since a v2 cgroup
// cannot both hold processes and limit its children.
const callersLeaf = "jail-callers"

const fixReadOnly = "give the container a writable cgroup of its own (Podman: --systemd=always; Docker 28 or later: --security-opt writable-cgroups=true)"

func findV2(own string) (*Parent, error) {
	return chooseV2(own, settle, settleWithManager)
}

func probeV2(own string) (*Parent, error) {
	return chooseV2(own, func(own string) (*Parent, error) { return settleWith(own, offeredControl) }, probeManager)
}

// chooseV2 tries the caller's own cgroup where that may be used, and otherwise asks systemd.
func chooseV2(own string, inOwn func(string) (*Parent, error), withManager func(string, unit) (*Parent, error)) (*Parent, error) {
	if !underSystemd() {
		return inOwn(own)
	}
	// systemd stops a unit in which it sees an OOM kill, and rewrites the unit's
	// controllers at will, unless the unit is delegated.
	u := unitOf(own, unix.Geteuid())
	if u.innermost == "" || path.Base(own) == callersLeaf || u.marked() {
		if parent, err := inOwn(own); err == nil {
			return parent, nil
		}
	}
	return withManager(own, u)
}

// settle makes cgroup own a parent of groups.
func settle(own string) (*Parent, error) { return settleWith(own, takeControl) }

func settleWith(own string, control func(folder) (controllers, error)) (*Parent, error) {
	if path.Base(own) == callersLeaf { // an earlier run settled here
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
	return &Parent{v2: true, places: []place{{home, has | cpuacct}}}, nil
}

// offeredControl gives the controllers that the caller could enable for home's children.
func offeredControl(home folder) (controllers, error) {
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

// takeControl enables for home's children each controller that home has.
// Parallel runs may all be doing so: every step can be repeated.
func takeControl(home folder) (controllers, error) {
	offered, err := offeredControl(home)
	if err != nil || readControllers(home, "cgroup.subtree_control") == offered {
		return offered, err
	}
	if home.access("cgroup.type", unix.F_OK) != nil { // the true root may keep its processes
		err = enable(home, ".", offered)
	} else {
		err = vacateAndEnable(home, offered)
	}
	if err != nil {
		return 0, fmt.Errorf("%w; start jail in a delegated cgroup of its own", err)
	}
	return offered, nil
}

func vacateAndEnable(home folder, offered controllers) error {
	err := home.mkdir(callersLeaf)
	made := err == nil
	if !made && !errors.Is(err, unix.EEXIST) {
		return err
	}
	// A process that forks as it is moved can leave a child behind.
	err = retry(patience, func() error {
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

func enable(f folder, name string, c controllers) error {
	return f.write(name+"/cgroup.subtree_control", "+"+strings.Join((c&limiters).names(), " +"))
}

func readControllers(f folder, name string) controllers {
	text, _ := f.read(name)
	var set controllers
	for word := range strings.FieldsSeq(string(text)) {
		if i := slices.Index(controllerNames[:], word); i >= 0 {
			set |= 1 << i
		}
	}
	return set
}
