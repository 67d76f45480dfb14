package nsjail

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/jail/jail/rootfs"
)

// terms are what a command takes over from its session, and may only tighten.
type terms struct {
	ID               string
	Limits           Limits
	Timeout, CPUTime time.Duration
	MaxOutput        int64 // as in the policy, since its default is the command's to settle
	Audit, Image     string

	Env []string
	// Dir is where a command starts, if DirChosen or no share shows its caller's folder.
	Dir                   string
	DirChosen, TermChosen bool
	Entries, Shares       []rootfs.Entry
	UID                   int
	Stranger              bool

	Layers          Layers
	Lacks           []string
	DiskEnforcement string
	Warnings        []string
}

func termsOf(r *run) terms {
	withoutFiles := func(entries []rootfs.Entry) (bare []rootfs.Entry) {
		for _, e := range entries {
			bare = append(bare, rootfs.Entry{Kind: e.Kind, Path: e.Path, Source: rootfs.Source{Path: e.Source.Path}})
		}
		return bare
	}
	t := terms{
		ID: r.result.ID, Limits: r.limits, Timeout: r.spawn.Timeout, CPUTime: max(r.policy.CPUTime, 0),
		MaxOutput: r.policy.MaxOutput, Audit: r.policy.Audit, Image: r.policy.Image,
		Env: r.spawn.Env, Dir: r.spawn.Dir, DirChosen: r.policy.Dir != "", TermChosen: r.setsVariable("TERM"),
		Entries: withoutFiles(r.setup.Root.Entries), Shares: withoutFiles(r.shares),
		UID: r.identity.uid, Stranger: r.identity.stranger, Lacks: r.limiter.lacks, DiskEnforcement: r.limiter.enforcement()[limitDisk],
	}
	for _, in := range r.files.inputs {
		t.Entries = append(t.Entries, rootfs.Entry{Kind: rootfs.Share, Path: in.place})
	}
	if t.Audit != "" && t.Audit != "off" && !path.IsAbs(t.Audit) {
		cwd, _ := os.Getwd()
		t.Audit = path.Join(cwd, t.Audit)
	}
	return t
}

// resolve is the package's resolve, for a command in a session. It fills in cmd's policy.
func (t *terms) resolve(cmd *Cmd) (*spec, error) {
	policy := &cmd.Policy
	s := &spec{cmd: cmd, policy: policy, identity: identity{uid: t.UID, stranger: t.Stranger}}
	if err := s.checkCommand(); err != nil {
		return nil, err
	}
	for _, step := range []func(*spec) error{t.checkOptions, t.tightenLayers, t.tightenLimits, t.resolveProgram} {
		if err := step(s); err != nil {
			return nil, err
		}
	}
	policy.Image = t.Image
	return s, s.resolveAudit()
}

// checkOptions refuses every field that is not known to be a command's own.
func (t *terms) checkOptions(s *spec) error {
	rest := *s.policy
	if rest.Session != "" && rest.Session != t.ID {
		return fmt.Errorf("--session %s: this command belongs to session %s; drop it", rest.Session, t.ID)
	}
	rest.Memory, rest.CPUs, rest.Pids, rest.Timeout, rest.CPUTime, rest.MaxOutput = 0, 0, 0, 0, 0, 0
	rest.Env, rest.Dir, rest.Session, rest.Seccomp, rest.Without, rest.Require = nil, "", "", "", nil, nil
	rest.Protect = nil // a command's policy file can only tighten
	if rest.Isolation == t.Layers.Isolation {
		rest.Isolation = ""
	}
	if rest.Audit == t.Audit {
		rest.Audit = ""
	}
	s.policy.Session, s.policy.Audit = t.ID, t.Audit // a refusal is logged there too
	if rest.Trace {
		return errTraceInSession
	} else if rest.Scan {
		return errScanInSession
	}
	fields := reflect.ValueOf(rest)
	for i := range fields.NumField() {
		if value := fields.Field(i); !value.IsZero() && (value.Kind() != reflect.Slice || value.Len() > 0) {
			return fmt.Errorf("%s cannot be given to one command in a session; give it when the session starts", flagOf(fields.Type().Field(i).Name))
		}
	}
	return nil
}

var errTraceInSession = errors.New("--trace needs a sandbox of its own; drop it, or run the command with jail alone")

var errScanInSession = errors.New("--scan cannot follow a session's commands; run jailctl scan first, or run the command with jail alone")

func flagOf(field string) string {
	if field == "Files" {
		return "Policy.Files"
	}
	return "--" + cmp.Or(map[string]string{
		"ReadOnly": "ro", "Writable": "rw", "Inputs": "in", "OutDir": "out", "CopyOnWrite": "cow", "Tools": "tool",
		"AllowSecrets": "allow-secrets", "AllowHosts": "allow-host", "AddHosts": "add-host",
		"AllowPackages": "allow-package", "PackageFiles": "allow-packages",
	}[field], strings.ToLower(field))
}

func (t *terms) tightenLayers(s *spec) error {
	has := map[Layer]bool{Namespaces: true, Landlock: t.Layers.LandlockABI > 0, Seccomp: t.Layers.Seccomp != "none", Cgroup: len(t.Lacks) == 0}
	for _, layer := range s.policy.Without {
		if has[layer] {
			return fmt.Errorf("--without %s would widen the session's policy; give it when the session starts", layer)
		}
	}
	if err := s.checkLayers(); err != nil {
		return err
	}
	for _, layer := range s.policy.Require {
		if !has[layer] {
			return fmt.Errorf("--require %s: the session runs without it; give it when the session starts", layer)
		}
	}
	for _, warning := range t.Warnings {
		if !s.waives(Cgroup) || !strings.Contains(warning, "--without cgroup") {
			s.warn(warning)
		}
	}
	// Only these are known to be no wider than the session's.
	own := t.Layers.Seccomp
	s.profile = cmp.Or(s.policy.Seccomp, own)
	tighter := map[string][]string{"none": {"default", "strict"}, "default": {"strict"}}
	if s.profile != own && !slices.Contains(tighter[own], s.profile) {
		return fmt.Errorf("--seccomp %s could widen the session's profile, %s; give it when the session starts", s.profile, own)
	}
	return nil
}

func (t *terms) tightenLimits(s *spec) error {
	var problem error
	p, most := s.policy, t.Limits
	tighten(&problem, "--memory", &p.Memory, most.MemoryBytes)
	tighten(&problem, "--cpus", &p.CPUs, most.CPUs)
	tighten(&problem, "--pids", &p.Pids, most.Pids)
	tighten(&problem, "--disk", &p.Disk, most.DiskBytes)
	tighten(&problem, "--timeout", &p.Timeout, t.Timeout)
	tighten(&problem, "--cpu-time", &p.CPUTime, t.CPUTime)
	if t.MaxOutput != 0 {
		tighten(&problem, "--max-output", &p.MaxOutput, max(t.MaxOutput, 0))
	}
	return cmp.Or(problem, s.resolveLimits())
}

// tighten gives an unset limit the session's, where 0 is none, and refuses a wider one.
func tighten[T ~int | ~int64 | ~float64](problem *error, flag string, value *T, most T) {
	switch {
	case *value == 0:
		*value = cmp.Or(most, Unlimited)
	case most > 0 && (*value == Unlimited || *value > most):
		*problem = fmt.Errorf("%s would widen the session's limit of %v; lower it, or start a session that allows more", flag, most)
	}
}

// resolveProgram settles the variables and the working folder.
func (t *terms) resolveProgram(s *spec) error {
	s.setup.Root.Entries, s.shares = slices.Clone(t.Entries), slices.Clone(t.Shares)
	if len(s.policy.Env) > 0 {
		if err := s.resolveEnv(); err != nil {
			return err
		}
	}
	callers := s.spawn.Env
	s.spawn.Env = slices.Clone(t.Env)
	if term := os.Getenv("TERM"); term != "" && !t.TermChosen {
		s.setEnv("TERM", term)
	}
	for _, variable := range callers {
		if name, value, _ := strings.Cut(variable, "="); s.setsVariable(name) {
			s.setEnv(name, value)
		}
	}

	s.spawn.Dir = t.Dir
	if s.cmd.session == nil && !t.DirChosen && len(s.shares) > 0 {
		if cwd, err := rootfs.Resolve("."); err == nil {
			if shown := s.shownAt(cwd.Path); len(shown) > 0 {
				s.spawn.Dir = shown[len(shown)-1]
			}
		}
	}
	if path.IsAbs(s.policy.Dir) {
		s.spawn.Dir = "/"
	}
	s.spawn.Dir = path.Join(s.spawn.Dir, s.policy.Dir)
	return nil
}
