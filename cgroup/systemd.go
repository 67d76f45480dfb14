package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A unit is where a cgroup path lies in the tree of the systemd manager that
// serves this user: the system's for root, and otherwise the user's own.
type unit struct {
	name, slice string // empty if the path is outside that manager's tree
	innermost   string // the path of the deepest unit, whichever manager's
	exact       bool   // that is the named one
}

func unitOf(own string, uid int) unit {
	var u unit
	ours, dir := uid == 0, "/"
	for element := range strings.SplitSeq(own, "/") {
		dir = path.Join(dir, element)
		name := strings.TrimPrefix(element, "_") // systemd's escape
		open := ours && u.name == ""
		switch path.Ext(name) {
		case ".slice":
			if open {
				u.slice = name
			}
		case ".service", ".scope":
			u.innermost, u.exact = dir, open
			if open {
				u.name = name
			}
			ours = ours || name == "user@"+strconv.Itoa(uid)+".service"
		}
	}
	return u
}

// chooseV2 tries the caller's own cgroup where that may be used, and otherwise asks systemd.
func chooseV2(own string, control func(folder) (controllers, error), withManager func(string, unit) (*Parent, error)) (*Parent, error) {
	if own == "" {
		return nil, errors.New("no cgroup file system is mounted; mount -t cgroup2 none " + usualMount)
	}
	if anywhere.access("/run/systemd/system", unix.F_OK) != nil { // there is no systemd; see sd_booted(3)
		return openV2(own, control)
	}
	// systemd stops a unit in which it sees an OOM kill, and rewrites the unit's
	// controllers at will, unless the unit is delegated.
	u := unitOf(own, unix.Geteuid())
	if u.innermost == "" || path.Base(own) == callersLeaf || u.marked() {
		if parent, err := openV2(own, control); err == nil {
			return parent, nil
		}
	}
	return withManager(own, u)
}

// marked reports whether systemd has labelled the unit as delegated, which
// older managers do not.
func (u unit) marked() bool {
	for _, name := range []string{"user.delegate", "trusted.delegate"} {
		var value [1]byte
		if _, err := unix.Getxattr(usualMount+u.innermost, name, value[:]); err == nil && value[0] == '1' {
			return true
		}
	}
	return false
}

// claimWithManager claims own if the manager says that it is delegated,
// and otherwise a new scope.
func claimWithManager(own string, u unit) (*Parent, error) {
	manager, err := dialManager(unix.Geteuid())
	if err == nil {
		defer manager.file.Close()
		if u.exact && u.delegated(manager) {
			if parent, err := openV2(own, enableControllers); err == nil {
				return parent, nil
			}
		}
		own, err = u.enterScope(manager, own)
		if err == nil {
			return openV2(own, enableControllers)
		}
	}
	return nil, noScope(err)
}

// probeManager gives what a scope would have: the controllers at the top of the manager's tree.
func probeManager(string, unit) (*Parent, error) {
	uid, top := unix.Geteuid(), "/"
	manager, err := dialManager(uid)
	if err != nil {
		return nil, noScope(err)
	}
	manager.file.Close()
	if uid != 0 {
		top = fmt.Sprintf("/user.slice/user-%d.slice/user@%[1]d.service", uid)
	}
	return openV2(top, offeredControllers)
}

func noScope(err error) error {
	fix := "run it in a unit with Delegate=yes"
	if uid := unix.Geteuid(); uid != 0 {
		fix = fmt.Sprintf("start this user's systemd manager with `loginctl enable-linger %d`, or %s", uid, fix)
	}
	return fmt.Errorf("this cgroup is not delegated, and systemd gave no scope (%w); %s", err, fix)
}

func dialManager(uid int) (*bus, error) {
	if uid == 0 {
		return dialBus("/run/systemd/private")
	}
	// The variable is lost under env -i, and can be another user's under su.
	manager, err := dialBus("/run/user/" + strconv.Itoa(uid) + "/systemd/private")
	if dir := os.Getenv("XDG_RUNTIME_DIR"); errors.Is(err, unix.ENOENT) && path.IsAbs(dir) {
		return dialBus(dir + "/systemd/private")
	}
	return manager, err
}

func (u unit) delegated(manager *bus) bool {
	iface := "org.freedesktop.systemd1.Scope"
	if path.Ext(u.name) == ".service" {
		iface = "org.freedesktop.systemd1.Service"
	}
	var body wire
	body.string(iface)
	body.string("Delegate")
	reply, err := manager.call("/org/freedesktop/systemd1/unit/self", "org.freedesktop.DBus.Properties", "Get", "ss", body)
	return err == nil && len(reply.body) == 8 && reply.order.Uint32(reply.body[4:]) == 1 // a variant: "b", true
}

// enterScope moves this process from own into a delegated scope, whose path it
// returns. systemd removes the scope once it is empty.
func (u unit) enterScope(manager *bus, own string) (string, error) {
	name := fmt.Sprintf("jail-%d-%x.scope", unix.Getpid(), time.Now().UnixNano())
	_, err := manager.call("/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
		"StartTransientUnit", "ssa(sv)a(sa(sv))", u.scopeRequest(name, inheritedLimits(own)))
	if err == nil {
		_, err = manager.await(func(m message) bool {
			return m.kind == signal && bytes.Contains(m.fields, []byte("JobRemoved\x00")) && bytes.Contains(m.body, []byte(name))
		})
	}
	if err == nil {
		_, own, err = ownPaths()
	}
	if err == nil && path.Base(own) != name {
		err = errors.New(name + " failed to start")
	}
	return own, err
}

// scopeRequest keeps the scope as close to the caller's unit as a sibling can
// be: in its slice, under its limits, and stopped with it.
func (u unit) scopeRequest(name string, limits map[string]uint64) wire {
	var w wire
	property := func(name, kind string) {
		w.align(8)
		w.string(name)
		w.signature(kind)
	}
	w.string(name)
	w.string("fail")
	w.array(8, func() {
		property("Description", "s")
		w.string("jail sandbox")
		property("PIDs", "au")
		w.array(4, func() { w.uint32(0) }) // the sender
		property("Delegate", "b")          // which also makes systemd ignore OOM kills
		w.uint32(1)
		property("CollectMode", "s")
		w.string("inactive-or-failed")
		if u.slice != "" {
			property("Slice", "s")
			w.string(u.slice)
		}
		if u.name != "" {
			property("PartOf", "as")
			w.array(4, func() { w.string(u.name) })
		}
		for name, value := range limits {
			property(name, "t")
			w.uint64(value)
		}
	})
	w.array(8, func() {})
	return w
}

// inheritedLimits gives, as unit properties, the tightest limits on cgroup own.
func inheritedLimits(own string) map[string]uint64 {
	limits := map[string]uint64{"TasksMax": math.MaxUint64} // rather than the manager's default
	for dir := path.Join("/", own); dir != "/"; dir = path.Dir(dir) {
		for file, name := range map[string]string{
			"memory.max": "MemoryMax", "memory.high": "MemoryHigh", "memory.swap.max": "MemorySwapMax",
			"pids.max": "TasksMax", "cpu.max": "CPUQuotaPerSecUSec",
		} {
			text, _ := anywhere.read(usualMount + dir + "/" + file)
			number, period, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
			value, err := strconv.ParseUint(number, 10, 64)
			if err != nil { // "max"
				continue
			}
			if period, _ := strconv.ParseUint(period, 10, 64); period > 0 {
				value = value * 1e6 / period
			}
			if tightest, ok := limits[name]; !ok || value < tightest {
				limits[name] = value
			}
		}
	}
	return limits
}
