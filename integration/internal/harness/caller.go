package harness

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jail/jail/integration/internal/stage"
)

// A Caller is a user at a shell, with empty folders of their own and a clean environment:
// PATH, LANG, HOME, JAIL_HOME, JAIL_PACKAGED, and the binaries' paths in J and JCTL.
type Caller struct {
	UID, GID int
	Dir      string // the working folder
	Home     string // HOME, beside Dir
	JailHome string // JAIL_HOME, in Home; jail creates it

	t    *testing.T
	env  []string
	mark string

	library block
}

// Each runs body as parallel subtests: "root" and "user" (uid 1234) when the test runs as root,
// and otherwise "user" alone, as the current user. It calls t.Parallel, so t must not have.
func Each(t *testing.T, body func(t *testing.T, c *Caller)) {
	t.Helper()
	t.Parallel()
	if os.Getuid() == 0 {
		t.Run("root", func(t *testing.T) {
			t.Parallel()
			body(t, Root(t))
		})
	}
	t.Run("user", func(t *testing.T) {
		t.Parallel()
		body(t, User(t))
	})
}

// Root returns root as a caller, or calls [Skip] if the test does not run as root.
func Root(t *testing.T) *Caller {
	t.Helper()
	if os.Getuid() != 0 {
		Skip(t, "needs root")
	}
	return Self(t)
}

// User returns an ordinary user: uid 1234 when the test runs as root, else the current one.
func User(t *testing.T) *Caller {
	t.Helper()
	if os.Getuid() != 0 {
		return Self(t)
	}
	return newCaller(t, stage.User, stage.User)
}

// Self returns the current user, for a test whose outcome does not depend on who calls.
func Self(t *testing.T) *Caller {
	t.Helper()
	return newCaller(t, os.Getuid(), os.Getgid())
}

func newCaller(t *testing.T, uid, gid int) *Caller {
	t.Helper()
	Need(t, "bash", "prlimit", "unshare")
	jail, jailctl := Binary(t, "jail"), Binary(t, "jailctl")
	c := &Caller{UID: uid, GID: gid, t: t, mark: newMark()}

	scratch, err := os.MkdirTemp(top, "")
	c.Check(err)
	t.Cleanup(func() {
		c.WantNoProcesses()
		removeTree(scratch)
	})
	c.Check(os.Chown(scratch, uid, gid))
	c.Dir = c.Mkdir(filepath.Join(scratch, "cwd"))
	c.Home = c.Mkdir(filepath.Join(scratch, "home"))
	c.JailHome = filepath.Join(c.Home, "jail")
	packaged := cmp.Or(os.Getenv("JAIL_PACKAGED"), filepath.Join(top, "packaged")) // one for all the tests, since it is slow to fill
	c.Check(os.MkdirAll(packaged, 0o700))
	_ = os.Chmod(packaged, 0o777|os.ModeSticky) // which fails for one that another user has made ready
	c.env = []string{
		"PATH=" + stage.Path, "LANG=C.UTF-8", "HOME=" + c.Home, "JAIL_HOME=" + c.JailHome,
		"JAIL_PACKAGED=" + packaged, "J=" + jail, "JCTL=" + jailctl,
	}

	refusal := remember(c, "namespaces", func() string {
		return c.Command("unshare", "--map-root-user", "--mount", "true").Run().Stderr
	})
	if refusal != "" {
		Skip(t, "this host forbids user namespaces to uid %d: %s", uid, refusal)
	}
	return c
}

var facts sync.Map

// remember keeps the answer to a question about the host, for each user.
func remember[T any](c *Caller, question string, ask func() T) T {
	key := [2]any{c.UID, question}
	answer, known := facts.Load(key)
	if !known {
		answer = ask()
		facts.Store(key, answer)
	}
	return answer.(T)
}

// Layers returns what a run with no flags enforces for this caller on this host.
func (c *Caller) Layers() Layers {
	c.t.Helper()
	return remember(c, "layers", func() Layers {
		return c.Jail("--json", "true").Run().WantCode(0).Result().Layers
	})
}

// HasCgroup reports whether jail gets a cgroup for this caller, rather than the substitutes.
func (c *Caller) HasCgroup() bool {
	c.t.Helper()
	return c.Layers().Cgroup != "none"
}

// Check ends the test if err is not nil.
func (c *Caller) Check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Setenv sets a variable for the caller's later commands.
func (c *Caller) Setenv(name, value string) {
	c.env = append(c.env, name+"="+value)
}

// Path makes name absolute, taking a relative one from Dir as every method here does.
func (c *Caller) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(c.Dir, name)
}

// Mkdir makes a folder and its parents, owned by the caller, and returns its path.
func (c *Caller) Mkdir(name string) string {
	c.t.Helper()
	path := c.Path(name)
	if !c.Exists(path) {
		c.Mkdir(filepath.Dir(path))
		c.Check(os.Mkdir(path, 0o755))
		c.Check(os.Chown(path, c.UID, c.GID))
	}
	return path
}

// WriteFile writes a file owned by the caller, with its folders, and returns its path.
// A script or an ELF binary is made executable.
func (c *Caller) WriteFile(name, content string) string {
	c.t.Helper()
	path, mode := c.Path(name), os.FileMode(0o644)
	if strings.HasPrefix(content, "#!") || strings.HasPrefix(content, "\x7fELF") {
		mode = 0o755
	}
	c.Mkdir(filepath.Dir(path))
	c.Check(stage.WriteFile(path, []byte(content), mode))
	c.Check(os.Chown(path, c.UID, c.GID))
	return path
}

// ReadFile returns a file's content.
func (c *Caller) ReadFile(name string) string {
	c.t.Helper()
	data, err := os.ReadFile(c.Path(name))
	c.Check(err)
	return string(data)
}

// Exists reports whether anything has that name, even a dangling link.
func (c *Caller) Exists(name string) bool {
	_, err := os.Lstat(c.Path(name))
	return err == nil
}

// removeTree also removes folders that their owner may not write, as overlays and Go leave them.
func removeTree(dir string) {
	if os.RemoveAll(dir) == nil {
		return
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	os.RemoveAll(dir)
}
