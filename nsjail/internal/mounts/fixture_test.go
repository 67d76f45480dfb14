package mounts

import (
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs"
)

// A host is a temporary working folder, which holds the caller's home and jail's state. Tests write its path as $T.
type host struct {
	*testing.T
	top string
}

func newHost(t *testing.T, files ...string) host {
	h := host{t, hostfs.ResolveExisting(t.TempDir())}
	t.Chdir(h.top)
	t.Setenv("HOME", h.top+"/users/me")
	t.Setenv("JAIL_HOME", h.top+"/var/jail")
	t.Setenv("XDG_RUNTIME_DIR", h.top+"/run")
	h.make(files...)
	return h
}

// make creates each "file", "file = text", "folder/", "pipe|" or "symlink -> target", in place of what had that name.
func (h host) make(files ...string) {
	h.Helper()
	for _, file := range files {
		file, text, _ := strings.Cut(h.expand(file), " = ")
		name, target, isLink := strings.Cut(file, " -> ")
		h.must(os.MkdirAll(path.Dir(name), 0o755))
		if strings.HasSuffix(name, "/") {
			continue
		}
		h.must(os.RemoveAll(name))
		if pipe, isPipe := strings.CutSuffix(name, "|"); isPipe {
			h.must(unix.Mkfifo(pipe, 0o644))
		} else if isLink {
			h.must(os.Symlink(target, name))
		} else {
			h.must(os.WriteFile(name, []byte(text), 0o644))
		}
	}
}

func (h host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h host) expand(text string) string { return strings.ReplaceAll(text, "$T", h.top) }

func (h host) shorten(text string) string { return strings.ReplaceAll(text, h.top, "$T") }

// A policy is what a command line asks of this package.
type policy struct {
	Request
	// granted are the host paths to check for planted symlinks.
	granted, rules []string
	programs       helper.Programs
}

// parse reads jail's flags, and --launcher, which stands for Cmd.Launcher.
func (h host) parse(line string) (p policy) {
	shares := map[string]*[]Share{"--ro": &p.ReadOnly, "--rw": &p.Writable, "--cow": &p.CopyOnWrite, "--in": &p.Inputs}
	for word := range strings.FieldsSeq(line) {
		switch flag, value, _ := strings.Cut(h.expand(word), "="); flag {
		case "--allow-secrets":
			p.AllowSecrets = true
		case "--keep":
			p.Keep = true
		case "--hide":
			p.Hide = append(p.Hide, value)
		case "--out":
			p.OutDir, p.granted = value, append(p.granted, value)
		case "--protect":
			p.rules = append(p.rules, value)
		case "--launcher":
			p.programs.Launcher = value
		default:
			source, target, _ := strings.Cut(value, ":")
			*shares[flag] = append(*shares[flag], Share{source, target})
			p.granted = append(p.granted, source)
		}
	}
	return p
}

// resolve takes an editor through the steps that nsjail does, in the same order.
func (h host) resolve(line string) (*Editor, error) {
	p, b := h.parse(line), new(plan.Builder)
	b.Identity.UID, b.Identity.GID = os.Geteuid(), os.Getegid()
	e := NewEditor(b, p.Request)
	for _, step := range []func() error{
		e.AddShares,
		func() error { return e.RefusePlantedLinks(p.granted) },
		e.AddCopies,
		func() error {
			e.AssembleRoot()
			b.WritesToHost = e.WritesToHost()
			return nil
		},
		func() error { return e.HideSecrets(nil) },
		func() error { return e.ProtectLaunchers(p.programs) },
		func() error { return e.ProtectRules(p.rules) },
		func() error {
			if b.WritesToHost || p.Keep {
				return e.ProtectCaches()
			}
			return nil
		},
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return e, nil
}

func (h host) plan(line string) *Editor {
	h.Helper()
	e, err := h.resolve(line)
	h.must(err)
	return e
}

// run plans a run and lets its guard act, around a program that makes files. It returns the guard's warnings.
func (h host) run(line string, files ...string) []string {
	h.Helper()
	guard, recorder := h.plan(line).Guard(), new(sandbox.Recorder)
	h.must(guard.Open(nil, recorder))
	h.make(files...)
	guard.Finish(nil)
	return recorder.Record().Warnings
}

// mounts describes the entries that follow those of every sandbox.
func (h host) mounts(e *Editor) (lines []string) {
	entries := e.Entries()
	last := slices.IndexFunc(entries, func(entry rootfs.Entry) bool { return entry.Path == scratchFolders[len(scratchFolders)-1].Path })
	for _, entry := range entries[last+1:] {
		words := map[rootfs.Kind][2]string{
			rootfs.Share: {"ro", "rw"}, rootfs.Pin: {"lock", "pin"}, rootfs.Mask: {"mask", "rw-mask"},
			rootfs.Overlay: {1: "cow"}, rootfs.Copy: {1: "cow"}, rootfs.Scratch: {1: "scratch"},
		}[entry.Kind]
		word := words[0]
		if entry.Writable {
			word = words[1]
		}
		lines = append(lines, word+" "+entry.Path)
	}
	return lines
}

// expect compares a list with want, whose items are separated by commas.
func (h host) expect(what string, got []string, want string) {
	h.Helper()
	if got := h.shorten(strings.Join(got, ", ")); got != want {
		h.Errorf("%s:\n got %s\nwant %s", what, got, want)
	}
}

func (h host) expectRefusal(err error, want string) {
	h.Helper()
	if err == nil || !strings.Contains(h.shorten(err.Error()), want) {
		h.Errorf("got the error %v, want one with %q", err, want)
	}
}

// A planCase is a command line on a host, with the mounts that it yields or else a part of its refusal.
// Among the mounts, a "pin" cannot be moved, and a "lock" cannot be changed either.
type planCase struct {
	name  string
	files []string
	// earlier, if set, is a run before this one, whose program makes the planted files.
	earlier string
	planted []string

	flags, mounts, refusal string
}

func testPlans(t *testing.T, cases []planCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			h := newHost(t, c.files...)
			if c.earlier != "" {
				h.run(c.earlier, c.planted...)
			}
			if c.refusal == "" {
				h.expect(c.flags, h.mounts(h.plan(c.flags)), c.mounts)
				return
			}
			_, err := h.resolve(c.flags)
			h.expectRefusal(err, c.refusal)
		})
	}
}

func files(names ...string) []string { return names }
