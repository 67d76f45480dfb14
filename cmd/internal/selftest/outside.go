package selftest

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/containerd/cgroups/v3"
	"golang.org/x/sys/unix"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/nsjail"
)

// A snapshot is what the host saw of a process that the probe left running.
type snapshot struct {
	cgroups, status string
	// namespaces has, for each kind, the verdict on sharing the caller's.
	namespaces map[string]verdict
	// kernel is what the probe says that it runs on.
	kernel string
	// survival is the verdict on outliving the run.
	survival verdict
	// building and serving are the status of each thread of PID 1, before there is a program and after.
	building, serving []string
}

func namespaceKinds() []string { return []string{"user", "pid", "mnt", "net", "ipc", "uts", "cgroup"} }

// watchFromOutside makes the checks that need the host's /proc.
func (s *suite) watchFromOutside() error {
	control, err := s.snapshot(s.unconfined, false)
	if err != nil {
		return err
	}
	confined, err := s.snapshot(s.confined, s.kind.guest())
	if err != nil {
		return err
	}
	judge := func(name string, layer nsjail.Layer, skip string, try func(snapshot) verdict) {
		s.judge(check{name, layer, refusals{observed}, skip}, try(control), try(confined))
	}
	judge("a detached process ends with the run", base, "", func(seen snapshot) verdict { return seen.survival })
	judge("the program is not root on the host", base, choose(os.Geteuid() != 0, "the caller is not root either", ""), func(seen snapshot) verdict {
		return verdictOf(same(statusField(seen.status, "Uid"), "0", nil))
	})
	if s.kind.guest() {
		judge("the kernel is not the host's", base, "", func(seen snapshot) verdict { return verdictOf(same(seen.kernel, kernelIdentity(), nil)) })
	}
	for _, kind := range namespaceKinds() {
		judge("the "+kind+" namespace is not the caller's", nsjail.Namespaces, "", func(seen snapshot) verdict { return seen.namespaces[kind] })
	}
	ours := readText("/proc/self/cgroup")
	for _, controller := range []string{"memory", "cpu", "pids"} {
		judge("the program has a "+controller+" cgroup of its own", nsjail.Cgroup, s.needsController(controller), func(seen snapshot) verdict {
			return verdictOf(same(cgroupOf(seen.cgroups, controller), cgroupOf(ours, controller), nil))
		})
	}
	s.pid1Building = confined.building
	s.judgePrivileges(privileges("PID 1"), confined.serving)
	if s.kind.microVM() {
		s.judgePrivileges(privileges("the VMM"), []string{confined.status})
	}
	return nil
}

// snapshot looks at the probe's child or, with inGuest, at the kernel that runs it.
func (s *suite) snapshot(run launcher, inGuest bool) (seen snapshot, err error) {
	mark := rand.Text()
	var children processSet
	defer func() { children.kill() }()
	l := launch{args: probeArgs("detach", mark, "wait"), policy: s.policy, prepared: func() { seen.building = pid1Threads() }}
	err = during(run, l, 0, func(said string, _ *bufio.Reader) {
		pid := hostProcess(mark, inGuest)
		children = track(pid)
		seen.kernel, seen.serving = said, pid1Threads()
		seen.cgroups, seen.status, seen.namespaces = readProc(pid, "cgroup"), readProc(pid, "status"), map[string]verdict{}
		for _, kind := range namespaceKinds() {
			ours, _ := os.Readlink("/proc/self/ns/" + kind)
			theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
			seen.namespaces[kind] = verdictOf(same(theirs, ours, err))
		}
	})
	if err == nil && (seen.status == "" || seen.cgroups == "") {
		err = errors.New("the probe's child is not in /proc")
	}
	seen.survival = children.survival()
	return seen, err
}

// kernelIdentity has the boot ID, since a guest may boot the very release that the host runs.
func kernelIdentity() string {
	var system unix.Utsname
	_ = unix.Uname(&system)
	return unix.ByteSliceToString(system.Release[:]) + " " + unix.ByteSliceToString(system.Version[:]) + " " +
		strings.TrimSpace(readText("/proc/sys/kernel/random/boot_id"))
}

// needsController says why a cgroup controller cannot be checked, or is empty.
func (s *suite) needsController(controller string) string {
	if s.waives(nsjail.Cgroup) {
		return ""
	}
	if parent, err := cgroup.Find(); err == nil && s.report.Layers.Cgroup != "none" && !slices.Contains(parent.Lacks(), controller) {
		return ""
	}
	return "the host gives this user no " + controller + " cgroup, so substitutes apply; see jailctl doctor"
}

// cgroupOf picks a controller's cgroup from the text of /proc/PID/cgroup.
func cgroupOf(text, controller string) string {
	v1, unified, _ := cgroups.ParseCgroupFromReaderUnified(strings.NewReader(text))
	return cmp.Or(v1[controller], unified)
}

// killSupervisor checks that a supervisor's death ends its sandbox. The control's supervisor is a plain parent.
func (s *suite) killSupervisor() error {
	s.judge(check{name: "a supervisor killed with SIGKILL leaves no process", layer: base, expected: refusals{observed}},
		s.outliveSupervisor(nil).required(), s.outliveSupervisor(new(s.layersOnly())))
	return nil
}

func (s *suite) outliveSupervisor(policy *nsjail.Policy) verdict {
	encoded, _ := json.Marshal(policy)
	started := make(chan *os.Process, 1)
	var children processSet
	defer func() { children.kill() }()
	l := launch{args: probeArgs("supervise", string(encoded)), started: func(supervisor *os.Process) { started <- supervisor }}
	err := during(s.unconfined, l, 128+int(syscall.SIGKILL), func(string, *bufio.Reader) {
		supervisor := <-started
		children = track(descendants(supervisor.Pid)...)
		_ = supervisor.Kill()
	})
	if err != nil {
		return inconclusive(err)
	}
	if policy != nil {
		eventually(maxWait, children.gone)
	}
	return children.survival()
}

// supervise is the probe that gets killed. Its program reads no input, whose end would otherwise end the run.
func supervise(encoded string) error {
	var policy *nsjail.Policy
	if err := json.Unmarshal([]byte(encoded), &policy); err != nil {
		return err
	}
	s := &suite{ctx: context.Background()}
	run, l := s.unconfined, launch{args: probeArgs("detach", "supervised", "linger"), stdout: os.Stdout}
	if policy != nil {
		run, l.policy = s.confined, *policy
	}
	result, err := run(l)
	if err != nil {
		return err
	}
	return probeFailure(result)
}
