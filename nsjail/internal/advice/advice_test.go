package advice

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
)

// The rows are those whose advice does not depend on this host's AppArmor settings.
func TestDiagnose(t *testing.T) {
	for _, c := range []struct {
		step  wire.Step
		errno unix.Errno
		want  string
		// ofProgram says that the failure is the program's, and not the sandbox's.
		ofProgram bool
	}{
		{wire.StepChdir, unix.ENOENT, "enter the working folder /dir: no such file or directory inside the sandbox", false},
		{wire.StepExec, unix.ENOMEM, "raise --memory", false},
		{wire.StepExec, unix.EAGAIN, "raise --pids", false},
		{wire.StepExec, unix.ENOENT, "tool: not found inside the sandbox", true},
		{wire.StepExec, unix.EACCES, "tool: cannot run", true},
		{wire.StepLandlock, unix.ENOSYS, "--without landlock", false},
		{wire.StepSeccomp, unix.EINVAL, "--without seccomp", false},
		{wire.StepNamespaces, unix.ENOSPC, "user.max_user_namespaces", false},
		{wire.StepNamespaces, unix.EINVAL, "forbids user namespaces", false},
		{wire.StepNamespaces, unix.EAGAIN, "out of processes", false},
		{wire.StepPivot, unix.EINVAL, "initramfs", false},
		{wire.StepMountProc, unix.EPERM, "systempaths=unconfined (Docker)", false},
		{wire.StepOverlay, unix.ENODEV, "modprobe overlay", false},
		{wire.StepMount, unix.EPERM, "forbids mounting", false},
		{wire.StepMount, unix.ENOSYS, "the kernel is too old", false},
		{wire.StepOther, unix.EIO, "jailctl doctor shows", false},
	} {
		err := Diagnose(c.step.Fail("act", c.errno), "tool", "/dir")
		_, ofProgram := errors.AsType[*sandbox.ExecError](err)
		if !strings.Contains(err.Error(), c.want) || ofProgram != c.ofProgram {
			t.Errorf("%s with %v: got %T %q, want %q", c.step, c.errno, err, err, c.want)
		}
	}
	for _, err := range []error{errors.New("a refusal"), wire.StepMount.Wrap(errors.New("it has its own fix"))} {
		if got := Diagnose(err, "tool", "/dir"); got != err {
			t.Errorf("%q became %q", err, got)
		}
	}
}

// newHost enters a temporary folder of executable files, and returns its path and a view that shares a part of it.
func newHost(t *testing.T) (string, *mounts.View) {
	top := hostfs.ResolveExisting(t.TempDir())
	t.Chdir(top)
	t.Setenv("HOME", top+"/home")
	t.Setenv("PATH", top+"/bin")
	for _, name := range []string{"main.py", "my file", "-x", "a:b", "src/lib.py", "bin/tool", "shared/file", "home/.ssh/key"} {
		if err := errors.Join(os.MkdirAll(path.Dir(name), 0o755), os.WriteFile(name, nil, 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("../main.py", "shared/link"); err != nil {
		t.Fatal(err)
	}
	shares := []rootfs.Entry{{Kind: rootfs.Share, Path: top + "/shared", Source: rootfs.Source{Path: top + "/shared"}}}
	return top, mounts.Outline{Entries: append(shares, rootfs.Entry{Kind: rootfs.Scratch, Path: plan.WorkDir}), Shares: shares}.View()
}

func TestHintsForArguments(t *testing.T) {
	top, view := newHost(t)
	for _, c := range []struct {
		args     []string
		exitCode int
		want     []string
	}{
		{[]string{"cat", "main.py", "main.py"}, 1, []string{"--in main.py"}},
		{[]string{"cat", "my file"}, 1, []string{"--in 'my file'"}},
		{[]string{"cat", "-x"}, 1, []string{"--in " + top + "/-x"}},
		{[]string{"cat", "a:b"}, 1, []string{"--ro a:b:/sandbox/a:b"}},
		{[]string{"cat", "src/lib.py"}, 1, []string{"--ro src/lib.py:/sandbox/src/lib.py"}},
		{[]string{"cat", top + "/main.py"}, 1, []string{"--ro " + top + "/main.py"}},
		{[]string{"cat", top + "/home/.ssh/key"}, 1, []string{"--ro " + top + "/home/.ssh/key --allow-secrets"}},
		{[]string{"sh", "-c", "cat <main.py|wc"}, 1, []string{"--in main.py"}},
		{[]string{top + "/bin/tool"}, sandbox.ExitNotFound, []string{"--tool " + top + "/bin/tool"}},
		{[]string{"tool"}, sandbox.ExitNotFound, []string{"--tool tool"}},
		{[]string{"tool"}, 1, nil},
		{[]string{"cat", "absent", ".", top + "/shared/file"}, 1, nil},
	} {
		var recorder sandbox.Recorder
		Failure{Spawn: wire.Spawn{Args: c.args, Dir: plan.WorkDir}, View: view, Verdict: sandbox.Verdict{ExitCode: c.exitCode}}.DenyUnsharedFiles(&recorder)
		var hints []string
		for _, denial := range recorder.Record().Denials {
			hints = append(hints, denial.Hint)
		}
		if !slices.Equal(hints, c.want) {
			t.Errorf("%q: got %q, want %q", c.args, hints, c.want)
		}
	}
}

func TestFindMissing(t *testing.T) {
	top, view := newHost(t)
	for inside, want := range map[string]string{
		"/sandbox/main.py":       top + "/main.py",
		"/home/sandbox/.ssh/key": top + "/home/.ssh/key",
		top + "/src":             top + "/src",
		top + "/shared/link":     top + "/main.py",
		top + "/shared/file":     "",
		"/sandbox/absent":        "",
	} {
		if m, found := findMissing(view, inside, false); found != (want != "") || found && m.host != want {
			t.Errorf("%s: got %q, %v, want %q", inside, m.host, found, want)
		}
	}
}

func TestFold(t *testing.T) {
	for _, c := range []struct{ name, missing, want string }{
		{"two siblings stay", "/a/x /a/y", "/a/x:1 /a/y:1"},
		{"three become their folder", "/a/x /a/y /a/z /b/x", "/a:3 /b/x:1"},
		{"unless that is unfit", "/etc/x /etc/y /etc/z", "/etc/x:1 /etc/y:1 /etc/z:1"},
		{"a folder on the way is dropped", "/a /a/b /a/b/x", "/a/b/x:1"},
		{"/etc comes last", "/etc/x /var/x", "/var/x:1 /etc/x:1"},
		{"a long list folds pairs", "/a/x /a/y /b/x /b/y /c/x /c/y /d/x /d/y /e/x", "/a:2 /b:2 /c:2 /d:2 /e/x:1"},
	} {
		var missing []missingPath
		for name := range strings.FieldsSeq(c.missing) {
			missing = append(missing, missingPath{host: name, inside: name, count: 1})
		}
		var got []string
		for _, m := range fold(missing, func(folder string) bool { return folder != "/etc" }) {
			got = append(got, fmt.Sprint(m.host, ":", m.count))
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
