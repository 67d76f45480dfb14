package nsjail

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/audit"
	"github.com/jail/jail/nsjail/internal/backend"
	"github.com/jail/jail/nsjail/internal/cache"
	"github.com/jail/jail/nsjail/internal/calls"
	"github.com/jail/jail/nsjail/internal/filter"
	"github.com/jail/jail/nsjail/internal/gateway"
	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/limits"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/nofile"
	"github.com/jail/jail/nsjail/internal/packaged"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/transfer"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/rootfs/image"
	"github.com/jail/jail/seccomp"
)

// A draft is a policy on its way to being a plan. Making one changes nothing on the host but a cache.
type draft struct {
	plan.Builder
	cmd    *Cmd
	policy *Policy
	// dryRun says that the plan will only be printed.
	dryRun  bool
	backend backend.Backend
	mounts  *mounts.Editor
	// toolPath are folders that come first on PATH.
	toolPath []string
	// These become attachments. Each is nil unless the policy asks for it.
	image   *image.Image
	profile *filter.Profile
	gateway *gateway.Gateway
	caches  *cache.Set
	origin  *transfer.Origin
}

// resolve checks the policy and spells it out. Each step builds on those before
// it, and one that the policy does not need is never entered.
func (d *draft) resolve(id string) error {
	p := &d.cmd.Policy
	d.policy, d.ID, d.Level = p, id, cmp.Or(p.Isolation, "native")
	d.mounts = mounts.NewEditor(&d.Builder, mounts.Request{
		ReadOnly: convert(p.ReadOnly, toShare), Writable: convert(p.Writable, toShare), CopyOnWrite: convert(p.CopyOnWrite, toShare), Inputs: convert(p.Inputs, toShare),
		OutDir: p.OutDir, Hide: p.Hide, Keep: p.Keep, AllowSecrets: p.AllowSecrets, Image: p.Image != "", Unlogged: p.Audit == audit.Off,
		WritableRoot: p.WritableRoot, DiskBacked: p.DiskBacked,
	})
	if p.From != "" {
		if err := d.findOrigin(); err != nil {
			return err
		}
	}
	p, layered := d.policy, p.From != "" || p.WritableRoot || p.DiskBacked
	for _, step := range []struct {
		needed bool
		do     func() error
	}{
		{true, d.checkCommand},
		{len(p.Without)+len(p.Require) > 0, d.resolveLayers},
		{true, d.chooseBackend},
		{true, d.resolveLimits},
		{true, d.resolveIdentity},
		{p.Image == "" && !slices.Contains(p.Without, Namespaces), d.resolvePackaged},
		{len(p.ReadOnly)+len(p.Writable) > 0, d.mounts.AddShares},
		{d.namesHostFiles(), d.refusePlantedLinks},
		{d.copiesFiles(), d.mounts.AddCopies},
		{p.CaptureOutputs, d.mounts.AddCapturedOut},
		{d.copiesFiles() || layered, d.mounts.PlaceLayers},
		{p.Gitignore || len(p.Exclude) > 0, d.checkIgnoring},
		{len(p.Tools) > 0, d.resolveTools},
		{true, d.resolveProgram},
		{p.Image != "", d.resolveImage},
		{d.namesHostFiles(), d.guardHostFiles},
		{d.namesHostFiles(), d.mounts.AddGitIdentity},
		{len(p.Caches) > 0, d.resolveCaches},
		{len(p.Files) > 0, d.checkFiles},
		{d.Resident || option.Unsupported(p, ^option.Network) != nil, d.resolveNetwork},
		{layered, d.resolveLayering},
		{p.Scan, d.resolveScan},
		{true, d.resolveSeccomp},
		{len(p.AllowSyscalls) > 0, func() error { return calls.Allow(&d.Builder, p.AllowSyscalls) }},
		{d.Level == "native", d.resolveAnswers},
		{p.Trace, d.resolveTrace},
		{true, d.applyBackend},
	} {
		if !step.needed {
			continue
		}
		if err := step.do(); err != nil {
			return err
		}
	}
	return nil
}

func toShare(share Share) mounts.Share { return mounts.Share(share) }

func (d *draft) copiesFiles() bool {
	return len(d.policy.CopyOnWrite)+len(d.policy.Inputs) > 0 || d.policy.OutDir != "" || d.policy.Keep
}

func (d *draft) namesHostFiles() bool {
	p := d.policy
	return d.copiesFiles() || len(p.ReadOnly)+len(p.Writable)+len(p.Tools)+len(p.Hide)+len(p.PackageFiles) > 0
}

func (d *draft) checkCommand() error {
	if len(d.cmd.Args) == 0 {
		return errors.New("no command to run")
	}
	for _, word := range slices.Concat(d.cmd.Args, d.policy.Env, []string{d.policy.Dir}) {
		if strings.Contains(word, "\x00") {
			return errors.New("an argument, variable or folder holds a NUL byte, which Linux cannot pass on")
		}
	}
	d.Spawn.Args = d.cmd.Args
	d.Spawn.OpenFiles = nofile.Soft
	return nil
}

// chooseBackend fails closed: an option is refused unless the backend claims the feature that it needs.
func (d *draft) chooseBackend() (err error) {
	d.backend, err = backend.Choose(backend.Config{
		Level: d.Level, VMM: d.policy.VMM, Bare: d.Setup.Bare, DryRun: d.dryRun, RequireLandlock: slices.Contains(d.policy.Require, Landlock), Keep: d.policy.Keep, Programs: d.cmd.programs(),
	})
	if err != nil {
		return err
	}
	if o := option.Unsupported(d.policy, d.backend.Features()); o != nil {
		return d.backend.Refuse(o.Label())
	}
	return nil
}

// Below these the kernel refuses a limit, or nothing could start under it.
const (
	minMemory = 1 << 20
	minCPUs   = 0.01
	minDisk   = 4 << 10
	maxBytes  = 1 << 60
)

func (d *draft) resolveLimits() (problem error) {
	p, capture := d.policy, int64(0)
	if d.cmd.Stdout == nil || d.cmd.Stderr == nil {
		capture = option.DefaultCapture
	}
	d.Limits = plan.Limits{
		Timeout:       withDefault(&problem, "--timeout", p.Timeout, option.DefaultTimeout, 1, math.MaxInt64, "positive"),
		MemoryBytes:   withDefault(&problem, "--memory", p.Memory, option.DefaultMemory, minMemory, maxBytes, "from 1M to 1E"),
		CPUs:          withDefault(&problem, "--cpus", p.CPUs, option.DefaultCPUs, minCPUs, 1<<16, "from 0.01 to 65536"),
		Pids:          withDefault(&problem, "--pids", p.Pids, option.DefaultPids, 1, plan.MaxPids, "from 1 to 4194304"),
		DiskBytes:     withDefault(&problem, "--disk", p.Disk, option.DefaultDisk, minDisk, maxBytes, "from 4K to 1E"),
		CPUTime:       withDefault(&problem, "--cpu-time", p.CPUTime, 0, 1, math.MaxInt64, "positive"),
		OutputBytes:   withDefault(&problem, "--max-output", p.MaxOutput, capture, 1, maxBytes, "from 1 to 1E"),
		CapsAllOutput: p.MaxOutput > 0,
		Truncate:      p.Truncate,
		Disk:          plan.ByKernel,
	}
	d.Spawn.Timeout = d.Limits.Timeout
	return problem
}

// withDefault returns a limit with its default filled in, or 0 if it is lifted.
func withDefault[T option.Number](problem *error, flag string, value, byDefault, least, most T, valid string) T {
	switch {
	case value == 0:
		return byDefault
	case value == Unlimited:
		return 0
	case value >= least && value <= most:
		return value
	}
	*problem = fmt.Errorf("%s is %v but must be %s; to lift the limit give 0 (nsjail.Unlimited in the library)", flag, value, valid)
	return 0
}

func (d *draft) resolveIdentity() (err error) {
	d.Identity, err = identity.Choose()
	d.Setup.Hostname, d.Setup.ID, d.Setup.RemapRoot = plan.UserName, plan.UserID, d.Identity.RemapRoot
	return err
}

// resolvePackaged finds what the host's packages put in /etc and /var, and alone of the steps may fill a cache.
func (d *draft) resolvePackaged() (err error) {
	if d.mounts.Request.Packaged, err = packaged.Find(d.dryRun); err != nil {
		d.Unconfine("a fixed list of folders in /etc shows, with any edits, since the packaged files cannot be copied: " + err.Error())
	}
	return nil
}

// resolveProgram assembles the root, and then the working folder and variables, which depend on what shows there.
func (d *draft) resolveProgram() error {
	d.mounts.AssembleRoot()
	d.WritesToHost, d.Spawn.Dir = d.mounts.WritesToHost(), plan.WorkDir
	if d.namesHostFiles() {
		d.Spawn.Dir = cmp.Or(d.mounts.WorkingPlace(), plan.WorkDir)
	}
	d.enterDir()
	d.SetEnv("HOME", plan.HomeDir)
	d.SetEnv("USER", plan.UserName)
	d.SetEnv("TMPDIR", "/tmp")
	d.SetEnv("LANG", cmp.Or(os.Getenv("LANG"), "C.UTF-8"))
	d.SetEnv("TERM", cmp.Or(os.Getenv("TERM"), "dumb"))
	if zone, set := os.LookupEnv("TZ"); set {
		d.SetEnv("TZ", zone)
	}
	d.SetEnv("PATH", strings.Join(d.searchPath(), ":"))
	return d.AddCallerEnv(d.policy.Env)
}

// enterDir goes from the default working folder to the policy's.
func (d *draft) enterDir() {
	if path.IsAbs(d.policy.Dir) {
		d.Spawn.Dir = "/"
	}
	d.Spawn.Dir = path.Join(d.Spawn.Dir, d.policy.Dir)
}

// searchPath is the tools' folders, the caller's PATH as far as it shows
// inside, and then the standard folders.
func (d *draft) searchPath() []string {
	folders := slices.Clone(d.toolPath)
	for folder := range strings.SplitSeq(os.Getenv("PATH"), ":") {
		if clean := path.Clean(folder); path.IsAbs(clean) && d.mounts.Shows(clean) {
			folders = plan.AppendNew(folders, clean)
		}
	}
	return plan.AppendNew(folders, strings.Split(plan.StandardPath, ":")...)
}

// resolveSeccomp picks the filters. In a writable share the program owns what
// the caller owns, so set-id files are refused whatever the profile, or with none.
func (d *draft) resolveSeccomp() error {
	d.Profile = cmp.Or(d.policy.Seccomp, "default")
	builtin := false
	if !d.NoSeccomp {
		d.Spawn.Filter, builtin = seccomp.Builtin(d.Profile, d.WritesToHost)
		d.Spawn.InitFilters = [][]byte{seccomp.Init()}
	}
	if dumpsToHandler() {
		d.Unconfine("a crash hands the program's memory to the host's core handler, since the hard limit on core files is 0; set only the soft one, with ulimit -Sc 0")
	}
	if !builtin {
		if err := d.resolveOtherProfile(); err != nil {
			return err
		}
	}
	if d.cmd.build != nil {
		d.Spawn.Guard = seccomp.WithIdleChown(d.Spawn.Guard)
	}
	if d.WritesToHost || d.policy.Keep || d.policy.OutDir != "" {
		return d.mounts.ProtectCaches()
	}
	return nil
}

// resolveAnswers has the supervisor answer where the kernel would answer as no ordinary machine does.
func (d *draft) resolveAnswers() error {
	d.Setup.SendNames = !d.Setup.Bare && d.Profile != "strict" && (d.Setup.Network == nil || !d.Setup.Network.Egress)
	if d.NoSeccomp {
		return nil
	}
	if d.AsksSysinfo = d.profile == nil || seccomp.AlwaysAllows(d.Spawn.Filter, "sysinfo"); d.AsksSysinfo {
		d.Spawn.FilterPrefix = seccomp.AskSysinfo()
	}
	if !d.Setup.Bare && d.Setup.ID == seccomp.UserID {
		d.Spawn.FilterPrefix = append(d.Spawn.FilterPrefix, seccomp.OwnIDsOnly()...)
	}
	if len(d.policy.CopyOnWrite)+len(d.policy.Caches) > 0 || d.policy.From != "" || d.policy.WritableRoot {
		calls.AskOfRenames(&d.Builder, d.mounts.HasLowerFolders())
	}
	return nil
}

// dumpsToHandler reports whether core_pattern is a pipe, for which Linux ignores
// every core limit but 1, and the hard limit of 0 keeps us from setting that.
func dumpsToHandler() bool {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_CORE, &limit) != nil || limit.Max > 0 {
		return false
	}
	pattern, _ := os.ReadFile("/proc/sys/kernel/core_pattern")
	return bytes.HasPrefix(pattern, []byte("|"))
}

func (d *draft) applyBackend() error {
	if err := d.backend.Amend(&d.Builder, d.mounts); err != nil {
		return err
	}
	if !d.NoLandlock && d.Setup.Landlock == nil {
		d.Setup.Landlock = &landlock.Policy{Rules: d.mounts.LandlockRules()}
	}
	if d.cmd.amend != nil {
		return d.cmd.amend(d)
	}
	return nil
}

// freeze finishes the plan. A run opens its log first, which fixes the files that must be hidden.
func (d *draft) freeze(findCgroup func() (*cgroup.Parent, error)) (*plan.Plan, *mounts.View, error) {
	if d.namesHostFiles() {
		d.mounts.ProtectLog(d.logFiles(!d.dryRun))
	}
	if d.Resident {
		d.mounts.HideSessions()
	}
	if err := limits.Choose(&d.Builder, findCgroup); err != nil {
		return nil, nil, err
	}
	p, view := d.mounts.Freeze()
	return p, view, nil
}
