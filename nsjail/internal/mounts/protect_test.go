package mounts

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jail/jail/rootfs"
)

func TestPins(t *testing.T) {
	tree := files("p/a/b/rules", "p/link -> a/b/rules", "q/")
	testPlans(t, []planCase{
		{name: "a rule file and its ancestors", files: tree, flags: "--rw=p:/p --protect=p/a/b/rules", mounts: "rw /p, pin /p/a, pin /p/a/b, lock /p/a/b/rules"},
		{
			name: "in every writable share", files: tree, flags: "--rw=p:/p --rw=p/a/b:/q --ro=p:/r --protect=p/a/b/rules",
			mounts: "ro /r, rw /p, rw /q, pin /p/a, pin /p/a/b, lock /p/a/b/rules, lock /q/rules",
		},
		{name: "not in an overlay", files: tree, flags: "--cow=p:/p --protect=p/a/b/rules", mounts: "cow /p"},
		{name: "not under another share", files: tree, flags: "--rw=p:/p --rw=q:/p/a --protect=p/a/b/rules", mounts: "rw /p, rw /p/a"},
		{name: "a read-only file in a writable share", files: tree, flags: "--rw=p:/p --ro=p/a/b/rules:/p/a/b/rules", mounts: "rw /p, ro /p/a/b/rules, pin /p/a, pin /p/a/b"},
		{name: "a rule file behind a writable symlink", files: tree, flags: "--rw=p --protect=p/link", refusal: "has the link $T/p/link, which the program could change"},
		{name: "a rule file behind a read-only symlink", files: tree, flags: "--ro=p:/p --protect=p/link", mounts: "ro /p"},
		{name: "both programs", files: files("p/bin/jail", "p/bin/jailctl"), flags: "--rw=p:/p --launcher=p/bin/jail", mounts: "rw /p, pin /p/bin, lock /p/bin/jail, lock /p/bin/jailctl"},
		{name: "the folder of an absent jailctl", files: files("p/bin/jail"), flags: "--rw=p:/p --launcher=p/bin/jail", mounts: "rw /p, pin /p/bin, lock /p/bin/jail, lock /p/bin"},
		{name: "a library's user", files: files("p/bin/app"), flags: "--rw=p:/p --launcher=p/bin/app", mounts: "rw /p, pin /p/bin, lock /p/bin/app"},
		{name: "jail's state", files: files("var/"), flags: "--rw=var:/p", mounts: "rw /p, mask /p/jail"},
		{name: "jail's caches", files: files("var/"), flags: "--rw=var:/p --allow-secrets", mounts: "rw /p, pin /p/jail, lock /p/jail/seccomp, lock /p/jail/wasm, lock /p/jail/packaged, lock /p/jail/kernels, lock /p/jail/unpacked-kernels"},
		{name: "a share of a cache", files: files("var/jail/wasm/"), flags: "--rw=var/jail/wasm --allow-secrets", refusal: "that is jail's wasm cache"},
	})
}

func TestRepositories(t *testing.T) {
	repository := files("p/.git/HEAD", "p/.git/config", "p/.git/hooks/")
	const guarded = "rw /p, pin /p/.git, lock /p/.git/hooks, lock /p/.git/config"
	longWay := files("p/g/HEAD", "p/d/", "p/.git -> "+strings.Repeat("d/../", 200)+"g")
	longNames := strings.Repeat(strings.Repeat("n", 200)+"/", 15)
	testPlans(t, []planCase{
		{name: "hooks and config", files: repository, flags: "--rw=p:/p", mounts: guarded},
		{name: "even where secrets are allowed", files: repository, flags: "--rw=p:/p --allow-secrets", mounts: guarded},
		{name: "not in a read-only share", files: repository, flags: "--ro=p:/p", mounts: "ro /p"},
		{
			name: "a submodule", files: append(repository, "p/.git/modules/a/m/HEAD", "p/.git/modules/a/m/config", "p/m/.git = gitdir: ../.git/modules/a/m"), flags: "--rw=p:/p",
			mounts: "rw /p, pin /p/m, lock /p/m/.git, pin /p/.git, lock /p/.git/hooks, lock /p/.git/config, " +
				"pin /p/.git/modules, pin /p/.git/modules/a, pin /p/.git/modules/a/m, lock /p/.git/modules/a/m/config",
		},
		{name: "a bare repository", files: files("p/r/HEAD", "p/r/objects/", "p/r/refs/", "p/r/config"), flags: "--rw=p:/p", mounts: "rw /p, pin /p/r, lock /p/r/config"},
		{name: "hooks behind a symlink", files: files("p/.git/hooks -> ../tools", "p/tools/"), flags: "--rw=p:/p", mounts: "rw /p, pin /p/.git, pin /p/.git/hooks, lock /p/tools"},
		{name: "a pointer to an ordinary folder", files: files("p/.git = gitdir: src", "p/src/config"), flags: "--rw=p:/p", mounts: "rw /p, lock /p/.git"},
		{
			name: "a symlink to absent hooks does not stand for the config", files: files("p/.git/HEAD", "p/.git/config", "p/sub/.git -> ../.git/hooks"), flags: "--rw=p:/p",
			mounts: "rw /p, pin /p/sub, pin /p/sub/.git, pin /p/.git, lock /p/.git/config",
		},
		{
			name: "a way through another share", files: files("p/.git/hooks -> ../../q/tools/hooks", "q/tools -> real", "q/real/hooks/"), flags: "--rw=p:/p --rw=q:/q",
			mounts: "rw /p, rw /q, pin /p/.git, pin /p/.git/hooks, pin /q/tools, pin /q/real, lock /q/real/hooks",
		},
		{name: "a way of too many names", files: longWay, flags: "--rw=p:/p", refusal: "$T/p/.git leads through more than 256 names"},
		{name: "which nothing can redirect in a read-only share", files: longWay, flags: "--ro=p:/p", mounts: "ro /p"},
		{
			name: "a way through a path that no call takes", flags: "--rw=p:/p", refusal: "$T/p/.git/hooks leads through",
			files: files("p/.git/hooks -> ../a/"+longNames, "p/a -> absent/"+longNames),
		},
	})
}

func TestGuardSetsAsideWhatGitWouldRun(t *testing.T) {
	for _, c := range []struct{ name, file, planted, aside string }{
		{"absent hooks", "p/.git/HEAD", "p/.git/hooks/pre-commit", "p/.git/hooks"},
		{"an absent commondir", "p/.git/HEAD", "p/.git/commondir", "p/.git/commondir"},
		{"the target of a dangling symlink", "p/.git/hooks -> ../tools/hooks", "p/tools/hooks/pre-commit", "p/tools"},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := newHost(t, c.file)
			warnings := h.run("--rw=p", c.planted, "p/.git/index")
			if len(warnings) != 1 || !strings.HasPrefix(warnings[0], h.top+"/"+c.aside+" appeared during the run") {
				t.Errorf("the warnings are %q", warnings)
			}
			if _, err := os.Lstat(c.aside); !os.IsNotExist(err) {
				t.Errorf("%s is still there: %v", c.aside, err)
			}
		})
	}
}

func TestGuardFollowsADanglingSymlinkThroughAnother(t *testing.T) {
	for target, aside := range map[string]string{"../link/hooks": "p/a/b/hooks", "../link/../hooks": "p/a/hooks"} {
		t.Run(target, func(t *testing.T) {
			h := newHost(t, "p/a/b/", "p/link -> a/b", "p/.git/hooks -> "+target)
			warnings := h.run("--rw=p", aside+"/pre-commit")
			if _, err := os.Stat("p/.git/hooks/pre-commit"); !os.IsNotExist(err) || len(warnings) != 1 {
				t.Errorf("looking for the hook gives %v, and the warnings are %q", err, warnings)
			}
		})
	}
}

func TestGuardFollowsADanglingSymlinkIntoAnotherShare(t *testing.T) {
	h := newHost(t, "p/.git/hooks -> ../../q/hooks", "q/")
	warnings := h.run("--rw=p --rw=q", "q/hooks/pre-commit")
	if _, err := os.Stat("p/.git/hooks/pre-commit"); !os.IsNotExist(err) || len(warnings) != 1 {
		t.Errorf("looking for the hook gives %v, and the warnings are %q", err, warnings)
	}
}

func TestOutputsDoNotSupplyADanglingSymlinksTarget(t *testing.T) {
	h := newHost(t, "p/.git/hooks -> ../tools/hooks", "q/")
	if _, kept := h.plan("--rw=q --out=p").KeptFromOutputs(); !kept[h.top+"/p/tools"] {
		t.Errorf("only %v are kept from outputs", kept)
	}
}

// The protected set is what jailctl apply withholds. Each row checks it with the other two uses of it.
func TestOneProtectedSet(t *testing.T) {
	const caches = "$T/var/jail/kernels, $T/var/jail/packaged, $T/var/jail/seccomp, $T/var/jail/unpacked-kernels, $T/var/jail/wasm"
	for _, c := range []struct{ name, flags, readOnly, protected, kept string }{
		{"a rule file", "--rw=p:/p --out=p --protect=p/rules", "/p/rules", "$T/p/rules, " + caches, "$T/p/rules, $T/var/jail, " + caches},
		{"a symlink to one", "--cow=p:/p --keep --protect=p/link", "", "$T/p/link, $T/p/rules, " + caches, "$T/p/link, $T/p/rules, $T/var/jail, " + caches},
		{
			"the programs", "--rw=p:/p --out=p --launcher=p/bin/jail", "/p/bin/jail, /p/bin",
			"$T/p/bin/jail, $T/p/bin/jailctl, " + caches, "$T/p/bin/jail, $T/p/bin/jailctl, $T/var/jail, " + caches,
		},
		{"nothing can change the programs", "--cow=p:/p --launcher=p/bin/jail", "", "", "$T/var/jail"},
		{
			"secrets and hooks are only kept from outputs", "--out=q", "", "",
			"$T/q/.env, $T/q/.git/commondir, $T/q/.git/config, $T/q/.git/config.worktree, $T/q/.git/hooks, $T/var/jail",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := newHost(t, "p/rules", "p/link -> rules", "p/bin/jail", "q/.env", "q/.git/HEAD")
			e := h.plan(c.flags)
			var readOnly []string
			for _, entry := range e.Entries() {
				if entry.Kind == rootfs.Pin && !entry.Writable {
					readOnly = append(readOnly, entry.Path)
				}
			}
			outside := func(name string) bool { return !rootfs.Within(name, h.top) } // as the test's own program is
			_, kept := e.KeptFromOutputs()
			h.expect("read-only", readOnly, c.readOnly)
			h.expect("protected", slices.DeleteFunc(e.Protected(), outside), c.protected)
			h.expect("kept from outputs", slices.DeleteFunc(slices.Sorted(maps.Keys(kept)), outside), c.kept)
		})
	}
}

func TestLogInAShare(t *testing.T) {
	for flags, want := range map[string]string{
		"--rw=p:/p":                 "rw /p, pin /p/logs, mask /p/logs/log",
		"--rw=p:/p --allow-secrets": "rw /p, pin /p/logs, lock /p/logs/log",
		"--ro=p:/p":                 "ro /p, mask /p/logs/log",
	} {
		h := newHost(t, "p/logs/log")
		e, log := h.plan(flags), h.top+"/p/logs/log"
		e.ProtectLog([]string{log, log + ".1"}, []string{log})
		h.expect(flags, h.mounts(e), want)
		if !slices.Contains(e.Protected(), log+".1") {
			t.Errorf("%s: a later part of the log is not protected", flags)
		}
	}
}

func TestCheckLog(t *testing.T) {
	h := newHost(t, "p/link -> ../q", "q/dangling -> ../p/log",
		"p/sub/", "q/sub -> ../p/sub", "q/relative -> sub/../log", "q/absolute -> $T/q/sub/../log", "q/outside -> sub/../../log")
	e := h.plan("--rw=p")
	for name, want := range map[string]bool{"p/log": true, "q/log": false, "q/dangling": true, "q/relative": true, "q/absolute": true, "q/outside": false} {
		if shown, err := e.CheckLog(h.top + "/" + name); shown != want || err != nil {
			t.Errorf("%s: got %v, %v", name, shown, err)
		}
	}
	_, err := e.CheckLog(h.top + "/p/link/log")
	h.expectRefusal(err, "has the link $T/p/link, which the program could change")
	e.Plan.Setup.Bare = true
	_, err = e.CheckLog(h.top + "/p/log")
	h.expectRefusal(err, "it takes namespaces to protect it")
}

func TestSessionsAreHiddenEvenWhereSecretsAreAllowed(t *testing.T) {
	h := newHost(t, "var/jail/sessions/")
	e := h.plan("--ro=var:/p --allow-secrets")
	e.HideSessions()
	h.expect("mounts", h.mounts(e), "ro /p, mask /p/jail/sessions")
}

func TestPlantedSymlinks(t *testing.T) {
	tree := files("p/sub/", "p/.env", "q/test", "p/old -> ../q")
	testPlans(t, []planCase{
		{name: "out of a writable share", files: tree, flags: "--rw=p --ro=p/old", refusal: "p/old leaves the writable share $T/p by the link $T/p/old"},
		{name: "out of a read-only share", files: tree, flags: "--ro=p/sub:/p --ro=p/old:/q", mounts: "ro /p, ro /q"},
		{name: "from before an earlier run", files: tree, earlier: "--rw=p", flags: "--ro=p/old:/q", mounts: "ro /q"},
		{name: "made by an earlier run", files: tree, earlier: "--rw=p", planted: files("p/new -> ../q"), flags: "--ro=p/new", refusal: "by the link $T/p/new"},
		{name: "changed by an earlier run", files: tree, earlier: "--rw=p", planted: files("p/old -> ../q/test"), flags: "--in=p/old", refusal: "by the link $T/p/old"},
		{name: "applied from an earlier run", files: tree, earlier: "--in=p --keep", planted: files("p/new -> ../q"), flags: "--out=p/new/x", refusal: "by the link $T/p/new"},
		{name: "after a run that could not write", files: tree, earlier: "--cow=p", planted: files("p/new -> ../q"), flags: "--ro=p/new:/q", mounts: "ro /q"},
		{name: "within its tree", files: tree, earlier: "--rw=p", planted: files("p/new -> sub"), flags: "--ro=p/new:/q", mounts: "ro /q"},
		{name: "to a secret", files: tree, earlier: "--rw=p", planted: files("p/notes -> .env"), flags: "--ro=p/notes", refusal: "leads to the secret $T/p/.env"},
		{
			name: "to blank a file in another share", files: tree, earlier: "--rw=p", planted: files("p/.env.local -> ../q/test"),
			flags: "--ro=p --ro=q", refusal: "leads to $T/q/test in another share",
		},
		{
			name: "to have a file in another share set aside", files: tree, earlier: "--rw=p", planted: files("p/sub/.git -> ../../q/report"),
			flags: "--ro=p --rw=q", refusal: "leads to $T/q/report in another share",
		},
		{
			name: "to have a file in a nested share set aside", files: files("p/sub/", "p/q/"), earlier: "--rw=p", planted: files("p/sub/.git -> ../q/report"),
			flags: "--ro=p --rw=p/q", refusal: "leads to $T/p/q/report in another share",
		},
		{
			name: "to a missing file that cannot be made", files: tree, earlier: "--rw=p", planted: files("p/.git -> ../q/report"),
			flags: "--rw=p --ro=q", mounts: "ro $T/q, rw $T/p, mask $T/p/.env, pin $T/p/.git",
		},
	})
}
