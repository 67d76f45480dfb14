package mounts

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/landlock"
)

func TestSharesAndTheirOrder(t *testing.T) {
	tree := files("a/sub/file", "b/", "link -> a")
	testPlans(t, []planCase{
		{name: "at its own path", files: tree, flags: "--ro=a", mounts: "ro $T/a"},
		{name: "at the name of a symlink", files: tree, flags: "--ro=link", mounts: "ro $T/link"},
		{name: "a relative target", files: tree, flags: "--rw=a:x/y", mounts: "rw /sandbox/x/y"},
		{name: "an unclean target", files: tree, flags: "--ro=a:/x/../y/", mounts: "ro /y"},
		{name: "outermost first", files: tree, flags: "--ro=a/sub:/p/q/r --rw=b:/p/q --cow=a:/p", mounts: "cow /p, rw /p/q, ro /p/q/r"},
		{name: "twice", files: tree, flags: "--ro=a:/p --ro=link:/p", mounts: "ro /p"},
		{name: "outputs come first", files: tree, flags: "--ro=a:/p --out=new", mounts: "scratch /out, ro /p"},
		{name: "an input is no mount", files: tree, flags: "--in=a --ro=b:/p", mounts: "ro /p"},
	})
}

func TestConflictingShares(t *testing.T) {
	tree := files("a/file", "b/", "pipe|", "repo/.git/")
	var many strings.Builder
	for i := range maxShares + 1 {
		fmt.Fprintf(&many, " --ro=a:/p%d", i)
	}
	testPlans(t, []planCase{
		{name: "absent", flags: "--ro=a", refusal: "--ro a: no such file or directory; name a file"},
		{name: "a pipe", files: tree, flags: "--rw=pipe", refusal: "--rw pipe: only files and folders can be shared"},
		{name: "two sources", files: tree, flags: "--ro=a:/p --ro=b:/p", refusal: "--ro b: /p is already a share of $T/a"},
		{name: "two modes", files: tree, flags: "--ro=a --rw=a", refusal: "--rw a: $T/a is already a share"},
		{name: "over the root", files: tree, flags: "--ro=a:/", refusal: "cover the sandbox's own /;"},
		{name: "over /dev", files: tree, flags: "--ro=a:/dev", refusal: "cover the sandbox's own /dev;"},
		{name: "in /proc", files: tree, flags: "--ro=a:/proc/sys", refusal: "cover the sandbox's own /proc/sys;"},
		{name: "the whole host", flags: "--ro=/", refusal: "--ro /: that is the whole host"},
		{name: "too many", files: tree, flags: many.String(), refusal: "more than 200 shares"},
		{name: "an overlay of a file", files: tree, flags: "--cow=a/file", refusal: "only a folder can be shared copy-on-write"},
		{name: "nothing to keep", files: tree, flags: "--keep --rw=a", refusal: "--keep holds the changes"},
		{name: "a copy of a pipe", files: tree, flags: "--in=pipe", refusal: "--in pipe: only files and folders can be copied"},
		{name: "a copy outside", files: tree, flags: "--in=a:../x", refusal: "a copy goes under /sandbox, and /x is not there"},
		{name: "a copy in a share", files: tree, flags: "--rw=b:x --in=a:x/y", refusal: "/sandbox/x/y lies in the share of $T/b"},
		{name: "two copies", files: tree, flags: "--in=a:x --in=b:x", refusal: "/sandbox/x is already a copy of $T/a"},
		{name: "a copy in a file", files: tree, flags: "--in=a/file:x --in=b:x/y", refusal: "/sandbox/x is already a copy of $T/a/file"},
		{name: "outputs under a share", files: tree, flags: "--ro=a:/out --out=b", refusal: "/out is already a share of $T/a"},
		{name: "outputs among hooks", files: tree, flags: "--out=repo/.git/hooks", refusal: "is where git keeps its hooks"},
	})
}

func TestSensitiveShares(t *testing.T) {
	tree := files("users/me/.config/gh/", "users/me/work/", "p/.aws/cache/", "var/jail/log/", "run/", "link -> users/me")
	testPlans(t, []planCase{
		{name: "home", files: tree, flags: "--ro=users/me", refusal: "--ro users/me: $T/users/me is a home folder"},
		{name: "home by a symlink", files: tree, flags: "--cow=link", refusal: "--cow link: $T/users/me is a home folder"},
		{name: "above home", files: tree, flags: "--rw=users", refusal: "--rw users: $T/users holds the home folder $T/users/me"},
		{name: "settings", files: tree, flags: "--in=users/me/.config", refusal: "--in users/me/.config: $T/users/me/.config holds credentials"},
		{name: "a tool's login", files: tree, flags: "--ro=users/me/.config/gh", refusal: "holds credentials"},
		{name: "in a folder of keys", files: tree, flags: "--ro=p/.aws/cache", refusal: "holds credentials"},
		{name: "state", files: tree, flags: "--ro=var/jail/log", refusal: "is jail's own state"},
		{name: "sockets", files: tree, flags: "--ro=run", refusal: "shows your runtime folder"},
		{name: "outputs in home", files: tree, flags: "--out=users/me", refusal: "is a home folder"},
		{name: "a project in home", files: tree, flags: "--ro=users/me/work:/p", mounts: "ro /p"},
		{name: "allowed", files: tree, flags: "--ro=users/me:/p --allow-secrets", mounts: "ro /p"},
	})
}

func TestWorktreeBringsItsRepository(t *testing.T) {
	repository := files("main/.git/objects/", "main/.git/worktrees/w/gitdir = $T/w/.git\n", "w/", "other/")
	const pointer = "/.git = gitdir: $T/main/.git/worktrees/w\n"
	testPlans(t, []planCase{
		{name: "each names the other", files: append(repository, "w"+pointer), flags: "--cow=w", mounts: "cow $T/w, cow $T/main/.git"},
		{name: "only one names the other", files: append(repository, "other"+pointer), flags: "--cow=other", mounts: "cow $T/other"},
		{
			name: "a program wrote both", files: files("main/.git/objects/", "w/"), earlier: "--rw=w --rw=main", planted: append(repository, "w"+pointer),
			flags: "--cow=w", mounts: "cow $T/w",
		},
	})
}

func TestLandlockRulesFollowTheMounts(t *testing.T) {
	h := newHost(t, "a/.env", "b/sub/file")
	got := map[string]landlock.Access{}
	for _, rule := range h.plan("--ro=a:/p/a --rw=b:/p/b --cow=b:/p/c --protect=b/sub/file").LandlockRules() {
		if strings.HasPrefix(rule.Path, "/p/") || rule.Path == "/" {
			got[rule.Path] = rule.Access
		}
	}
	want := map[string]landlock.Access{"/": landlock.List, "/p/a": landlock.Read, "/p/b": landlock.Write, "/p/c": landlock.Write}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTreesSkipWhatIsHiddenOrCovered(t *testing.T) {
	for flags, want := range map[string]string{
		"--cow=p:/p":                    ".env",
		"--cow=p:/p --ro=other:/p/sub":  ".env, sub",
		"--cow=p:/p --allow-secrets":    "",
		"--in=p":                        ".env",
		"--in=p --hide=sub":             ".env, sub",
		"--in=p --in=other:p/elsewhere": ".env, elsewhere",
	} {
		h := newHost(t, "p/.env", "p/sub/file", "other/")
		h.expect(flags, slices.Sorted(maps.Keys(h.plan(flags).Trees()[0].Skip)), want)
	}
}

func TestGivenFiles(t *testing.T) {
	h := newHost(t, "a/")
	e := h.plan("--ro=a:data")
	h.must(e.CheckFiles([]string{"src/main.py"}))
	for _, name := range []string{"", ".", "../x", "/x", "x/", "x\x00"} {
		h.expectRefusal(e.CheckFiles([]string{name}), "does not name a file beneath /sandbox")
	}
	h.expectRefusal(e.CheckFiles([]string{"data/x"}), "would be hidden by the share at /sandbox/data")
}

func TestPlanningChangesNothing(t *testing.T) {
	h := newHost(t, "var/.env")
	h.plan("--rw=var --out=new")
	for _, name := range []string{"var/jail", "new"} {
		if _, err := os.Lstat(name); !os.IsNotExist(err) {
			t.Errorf("%s was made: %v", name, err)
		}
	}
}
