package review

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/workspace"
)

// fakeHost has files by path. A value is a symlink's target, or is empty.
type fakeHost map[string]string

// The run begins between the last change to any file and that to a file named "recent".
const beganAt = 100

func (h fakeHost) stat(name string) unix.Stat_t {
	if _, found := h[name]; !found {
		return unix.Stat_t{}
	} else if path.Base(name) == "recent" {
		return unix.Stat_t{Mode: unix.S_IFREG, Ctim: unix.Timespec{Sec: beganAt + 1}}
	}
	return unix.Stat_t{Mode: unix.S_IFREG}
}

func (h fakeHost) names(folder string) (names []string, _ error) {
	for _, name := range slices.Sorted(maps.Keys(h)) {
		if path.Dir(name) == folder {
			names = append(names, path.Base(name))
		}
	}
	return names, nil
}

func (h fakeHost) readlink(name string) (string, error) {
	if h[name] == "" {
		return "", fs.ErrInvalid
	}
	return h[name], nil
}

// parseNode reads "file", "folder/" or "symlink>target".
func parseNode(text string) (name string, node *workspace.Node) {
	if name, target, found := strings.Cut(text, ">"); found {
		return name, &workspace.Node{Type: workspace.Link, Target: workspace.Text(target)}
	} else if name, found := strings.CutSuffix(text, "/"); found {
		return name, &workspace.Node{Type: workspace.Folder}
	}
	return text, &workspace.Node{Type: workspace.File}
}

// rulesFor lays changes to /p against a host. A change adds a node or, after a minus sign, deletes it. It returns the last.
func rulesFor(onHost, changes string) (r *rules, last *change) {
	files := fakeHost{}
	for text := range strings.FieldsSeq(onHost) {
		name, node := parseNode(text)
		files["/p/"+name] = string(node.Target)
	}
	r = &rules{
		at: map[string]*change{}, hostNow: files, began: time.Unix(beganAt, 0),
		protected: []workspace.Text{"/p/bin/jail", "/p/rules", "/before/old-jail"}, gitControls: map[string]bool{"/p/tools/hooks": true, "/p/shared.conf": true},
	}
	tree := &workspace.Changes{Root: "/p", Anchor: &workspace.Anchor{Paths: []workspace.Text{"/p", "/before"}}}
	for text := range strings.FieldsSeq(changes) {
		text, deleted := strings.CutPrefix(text, "-")
		name, node := parseNode(text)
		last = &change{Change: workspace.Change{Path: workspace.Text(name), New: node}, path: "/p/" + name, tree: tree}
		if deleted {
			last.Old, last.New = node, nil
		}
		r.at[last.path] = last
	}
	return r, last
}

func TestWhyWithheld(t *testing.T) {
	const (
		launcher = "it would alter jail"
		unasked  = "the host may run it unasked"
		hook     = "git's config or a link among its hooks names it"
		control  = "git may run what it names"
		escapes  = "it is a link that leaves the tree"
	)
	// A case with no reason is a near miss, which must be applied.
	for _, c := range []struct{ host, changes, top, why string }{
		{changes: "src/main.go"},

		{changes: "bin/jail", top: "bin/jail", why: launcher},
		{changes: "rules/a.toml", top: "rules/a.toml", why: launcher},
		{changes: "bin>src", top: "bin", why: launcher},
		{changes: "-bin/", top: "bin", why: launcher},
		{changes: "old-jail", top: "old-jail", why: launcher},
		{changes: "bin/"},
		{changes: "bin/jailer"},

		{changes: ".envrc", top: ".envrc", why: unasked},
		{changes: "-.envrc", top: ".envrc", why: unasked},
		{changes: "a/.VSCode/x/.envrc", top: "a/.VSCode", why: unasked},
		{changes: ".github/workflows/ci.yml", top: ".github/workflows", why: unasked},
		{changes: "lib/x.pth", top: "lib/x.pth", why: unasked},
		{changes: ".gitlab-ci.yaml", top: ".gitlab-ci.yaml", why: unasked},
		{changes: "envrc"},
		{changes: ".github/CODEOWNERS"},
		{changes: "docs/workflows/ci.yml"},
		{changes: "x.pth.txt"},

		{changes: "tools/hooks/pre-commit", top: "tools/hooks", why: hook},
		{changes: "shared.conf", top: "shared.conf", why: hook},
		{changes: "tools/hooks.md"},

		{changes: "b/HEAD b/objects/ b/config", top: "b/config", why: control},
		{changes: "b/head b/objects/ b/HOOKS/x", top: "b/HOOKS", why: control},
		{host: "b/HEAD", changes: "b/commondir", top: "b/commondir", why: control},
		{host: "b/HEAD b/commondir", changes: "b/config.worktree", top: "b/config.worktree", why: control},
		{changes: "b/config.worktree"},
		{host: "b/config b/objects/", changes: "b/HEAD", top: "b/HEAD", why: "it would make a repository"},
		{changes: "b/HEAD b/config"},
		{changes: "b/objects/ b/config"},
		{changes: "b/objects/ b/config b/HEAD"},
		{host: "b/HEAD b/objects/", changes: "b/readme"},

		{changes: "l>/etc", top: "l", why: escapes},
		{changes: "l>/private", top: "l", why: escapes},
		{changes: "a/l>../..", top: "a/l", why: escapes},
		{changes: "l>a/../b", top: "l", why: escapes},
		{changes: "l>l", top: "l", why: escapes},
		{changes: "out>/etc l>out/x", top: "l", why: escapes},
		{host: "out>/etc", changes: "out>src l>out/x", top: "l", why: escapes},
		{changes: "a/l>../b"},
		{changes: "l>/p/b"},
		{host: "in>src", changes: "l>in/x"},
		{changes: "-l>/etc"},

		{changes: ".github>x", top: ".github", why: "the host may run what it leads to"},
		{changes: ".github/"},
		{changes: "-.env.local>keys", top: ".env.local", why: "the next run would no longer hide"},
		{changes: "-.env.local"},

		{host: "d/a d/key", changes: "-d/a -d/", top: "d", why: "it holds key, which the program was not given"},
		{host: "d/a", changes: "-d/a -d/"},
		{host: "d/recent", changes: "-d/"},
	} {
		r, last := rulesFor(c.host, c.changes)
		got := r.whyWithheld(last)
		if (got == nil) != (c.why == "") || got != nil && (got.top != "/p/"+c.top || !strings.HasPrefix(got.why, c.why)) {
			t.Errorf("%q on a host with %q: got %v, want %q at %q", c.changes, c.host, got, c.why, c.top)
		}
	}
}

func TestTheRunsOwnReasonIsKept(t *testing.T) {
	r, c := rulesFor("", ".vscode/half")
	c.Held = "it may be cut short"
	// Naming .vscode must not lift it.
	if got := r.whyWithheld(c); got == nil || *got != (reason{c.path, c.Held}) {
		t.Errorf("got %v", got)
	}
}
