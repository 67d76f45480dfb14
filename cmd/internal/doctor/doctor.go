// Package doctor finds out what this host offers a sandbox, by starting some.
// Its diagnoses are the library's, and so the same as jail's.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/sandbox"
	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/rootfs/script"
	"github.com/jail/jail/seccomp/profile"
)

// A Report is what this host offers this user.
type Report struct {
	Schema int `json:"schema"`
	// OK says that jail runs here with no flags.
	OK      bool      `json:"ok"`
	Version string    `json:"version"`
	Kernel  string    `json:"kernel"`
	UID     int       `json:"uid"`
	Checks  []Finding `json:"checks"`
}

// A Finding is one thing that was tried.
type Finding struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Required says that jail with no flags refuses to run without it.
	Required bool   `json:"required"`
	Detail   string `json:"detail"`
	Fix      string `json:"fix,omitempty"`
	// Untested says that an earlier failure kept it from being tried.
	Untested bool `json:"untested,omitempty"`
}

type examination struct {
	Report
	// waived are the layers that this host lacks, which later tests must do without.
	waived []nsjail.Layer
}

// Examine tries each layer on its own, so that one failure does not hide the next. vmm is as in the policy.
func Examine(vmm string) *Report {
	var system unix.Utsname
	_ = unix.Uname(&system)
	e := &examination{Report: Report{Schema: 1, Version: nsjail.Version, Kernel: unix.ByteSliceToString(system.Release[:]), UID: os.Geteuid()}}
	if e.tryNamespaces() {
		e.tryFilters()
	} else {
		e.tryWithoutNamespaces()
	}
	e.tryCgroup()
	e.tryExtras()
	e.tryLevels()
	e.tryMicroVM(vmm)
	e.OK = !slices.ContainsFunc(e.Checks, func(found Finding) bool { return found.Required && !found.OK })
	return &e.Report
}

// start runs jailctl itself in a sandbox, so that no other program is needed.
func (e *examination) start(policy nsjail.Policy, without ...nsjail.Layer) (*nsjail.Result, error) {
	self, _ := sandbox.Programs()
	policy.ReadOnly, policy.Without = []nsjail.Share{{Source: self}}, without
	return e.run(policy, self, "--version")
}

func (e *examination) run(policy nsjail.Policy, name string, args ...string) (*nsjail.Result, error) {
	policy.Audit, policy.Timeout = "off", 20*time.Second // in case the test program hangs
	result, err := sandbox.Command(context.Background(), policy, name, args...).Run()
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("the test program ended as %s, with status %d: %s", result.Status, result.ExitCode, strings.TrimSpace(result.Stderr))
	}
	return result, err
}

// record notes what was found, or splits an error into its cause and its fix.
func (e *examination) record(name string, required bool, found string, err error) {
	finding := Finding{Name: name, OK: err == nil, Required: required, Detail: found}
	if err != nil {
		finding.Detail, finding.Fix, _ = strings.Cut(err.Error(), "; ")
	}
	e.Checks = append(e.Checks, finding)
}

func (e *examination) untested(name string, required bool) {
	e.Checks = append(e.Checks, Finding{Name: name, Required: required, Untested: true, Detail: "not tried, for a lack above"})
}

// tryNamespaces builds the namespaces and the root with no other layer.
func (e *examination) tryNamespaces() bool {
	_, err := e.start(nsjail.Policy{}, nsjail.Landlock, nsjail.Seccomp, nsjail.Cgroup)
	// In the order that they are built.
	stages := [][2]string{{"namespaces", "user, pid, mount, net, ipc, uts and cgroup"}, {"overlay", "mounted"}, {"proc", "a fresh /proc was mounted"}}
	failed := len(stages)
	if err != nil {
		e.waived = append(e.waived, nsjail.Namespaces)
		failed = map[string]int{"overlay": 1, "mount-proc": 2}[failedStep(err)]
	}
	for i, stage := range stages {
		switch {
		case i < failed:
			e.record(stage[0], true, stage[1], nil)
		case i == failed:
			e.record(stage[0], true, "", err)
		default:
			e.untested(stage[0], true)
		}
	}
	return err == nil
}

// failedStep names the step of building a sandbox that failed, or is empty. [nsjail.Step] has one value for all mounts.
func failedStep(err error) string {
	var failure interface{ StepName() string }
	if errors.As(err, &failure) {
		return failure.StepName()
	}
	return ""
}

func (e *examination) tryFilters() {
	result, err := e.start(nsjail.Policy{}, nsjail.Seccomp, nsjail.Cgroup)
	e.recordLandlock(result.Layers.LandlockABI, err)
	if err != nil {
		e.waived = append(e.waived, nsjail.Landlock)
	}
	result, err = e.start(nsjail.Policy{}, nsjail.Landlock, nsjail.Cgroup)
	e.record("seccomp", true, describeSeccomp(result), err)
	if err != nil {
		e.waived = append(e.waived, nsjail.Seccomp)
	}
}

// tryWithoutNamespaces tries --without namespaces, which needs both Landlock and seccomp.
func (e *examination) tryWithoutNamespaces() {
	result, err := e.start(nsjail.Policy{}, nsjail.Namespaces, nsjail.Cgroup)
	abi, abiErr := landlock.ABI()
	switch {
	case abiErr != nil:
		e.recordLandlock(0, err)
		e.untested("seccomp", true)
	case err == nil || failedStep(err) == "seccomp":
		e.recordLandlock(abi, nil)
		e.record("seccomp", true, describeSeccomp(result), err)
	default:
		e.untested("landlock", true)
		e.untested("seccomp", true)
	}
	e.record("fallback", false, "--without namespaces runs, and leaves open: "+strings.Join(result.Layers.Unconfined, ", "), err)
}

// recordLandlock gives a fix even where the layer works, if its ABI breaks programs.
func (e *examination) recordLandlock(abi int, err error) {
	text := fmt.Sprint("ABI ", abi)
	if abi < 9 {
		text += ", which lets a program connect to a host socket that lies in a share"
	}
	e.record("landlock", true, text, err)
	if breaks, fix, ok := strings.Cut(landlock.Caveat(abi), "; "); ok && err == nil {
		found := &e.Checks[len(e.Checks)-1]
		found.Detail, found.Fix = text+"; "+breaks, fix
	}
}

func describeSeccomp(result *nsjail.Result) string {
	for _, warning := range result.Warnings {
		if strings.Contains(warning, "seccomp") {
			return "filters load, but " + warning
		}
	}
	return "filters load, and refused calls are listed"
}

func (e *examination) tryCgroup() {
	if _, err := e.start(nsjail.Policy{}, append(e.waived, nsjail.Cgroup)...); err != nil {
		e.untested("cgroup", false)
		return
	}
	result, err := e.start(nsjail.Policy{Require: []nsjail.Layer{nsjail.Cgroup}}, e.waived...)
	if err == nil {
		e.record("cgroup", false, result.Layers.Cgroup+", with memory, cpu and pids under this user's control", nil)
		return
	}
	cause := strings.TrimPrefix(err.Error(), "--require cgroup: ")
	if parent, findErr := cgroup.Find(); findErr == nil && len(parent.Lacks()) > 0 {
		cause, _, _ = strings.Cut(cause, "; ")
		cause += `; write "[Service]" and "Delegate=memory cpu pids" to /etc/systemd/system/user@.service.d/delegate.conf, run systemctl daemon-reload and log in afresh` +
			" (without systemd, write +memory +cpu +pids to cgroup.subtree_control in each cgroup above)"
	}
	e.record("cgroup", false, "", fmt.Errorf("substitute limits apply on this %s host: %s", cgroupMode(), cause))
}

func cgroupMode() string {
	var stat unix.Statfs_t
	if unix.Statfs("/sys/fs/cgroup", &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
		return "cgroup v2"
	} else if unix.Statfs("/sys/fs/cgroup/memory", &stat) == nil && stat.Type == unix.CGROUP_SUPER_MAGIC {
		return "cgroup v1"
	}
	return "cgroup-less"
}

// tryExtras tries what only some flags need.
func (e *examination) tryExtras() {
	self, launcher := sandbox.Programs()
	var err error
	if launcher == "" {
		err = fmt.Errorf("there is no jail beside %s; install both programs side by side (make install)", self)
	}
	e.record("programs", false, launcher+" and "+self, err)
	e.recordInit(cmp.Or(launcher, self))

	_, err = profile.Compile([]byte(`{"defaultAction": "SCMP_ACT_ALLOW"}`))
	e.record("profiles", false, "--seccomp FILE compiles", err)
}

// recordInit says which kind of PID 1 a plain run gets. Both enforce the same, so neither is a lack.
func (e *examination) recordInit(launcher string) {
	found := Finding{Name: "pid1", OK: true, Detail: "scripted: one thread, and no Go runtime"}
	if !script.HasEntry(launcher) {
		found.Detail, found.Fix = "starts Go's runtime, which makes each run slower", "install a package, or build with make"
	}
	e.Checks = append(e.Checks, found)
}

// emptyModule is a WASI command whose _start returns at once.
const emptyModule = "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x05\x03\x01\x00\x01" +
	"\x07\x13\x02\x06_start\x00\x00\x06memory\x02\x00" + "\x0a\x04\x01\x02\x00\x0b"

func (e *examination) tryLevels() {
	if slices.Contains(e.waived, nsjail.Namespaces) {
		e.untested("gvisor", false)
		e.untested("wasm", false)
		return
	}
	_, err := e.start(nsjail.Policy{Isolation: "gvisor"}, e.waived...)
	e.record("gvisor", false, "--isolation gvisor runs a program", err)
	policy := nsjail.Policy{Isolation: "wasm", Without: e.waived, Files: map[string]string{"empty.wasm": emptyModule}}
	_, err = e.run(policy, "empty.wasm")
	e.record("wasm", false, "--isolation wasm runs a module", err)
}

func (r *Report) Print(w io.Writer) {
	fmt.Fprintf(w, "jail %s on Linux %s, as uid %d\n\n", r.Version, report.Printable(r.Kernel), r.UID)
	for _, found := range r.Checks {
		mark := "lack"
		switch {
		case found.OK:
			mark = "ok"
		case found.Untested:
			mark = "?"
		case found.Required:
			mark = "FAIL"
		}
		fmt.Fprintf(w, "%-5s %-11s %s\n", mark, found.Name, report.Printable(found.Detail))
		if found.Fix != "" {
			fmt.Fprintf(w, "%17s %s\n", "fix:", report.Printable(found.Fix))
		}
	}
	if r.OK {
		fmt.Fprintln(w, "\njail runs here. jailctl selftest proves what it enforces.")
	} else {
		fmt.Fprintln(w, "\njail refuses to run here until each FAIL is fixed or waived.")
	}
}

// AppArmorProfile lets the jail and jailctl in a folder use user namespaces.
func AppArmorProfile(folder string) (string, error) {
	if strings.ContainsAny(folder, "\"\\*?[]{}^@,\n") {
		return "", fmt.Errorf("AppArmor would read the folder %s as a pattern; install jail in one with a plainer name", folder)
	}
	return `# Lets jail use user namespaces where kernel.apparmor_restrict_unprivileged_userns
# is 1, as on Ubuntu 24.04. It confines nothing, and needs AppArmor 4.

abi <abi/4.0>,
include <tunables/global>

profile jail "` + folder + `/jail{,ctl}" flags=(unconfined) {
  userns,

  include if exists <local/jail>
}
`, nil
}
