package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/rogpeppe/go-internal/txtar"
)

// Scripts runs every testscript file in files as a parallel subtest. The package embeds its
// testdata, so that its test binary also works in a guest, away from the checkout.
// Like [Each], it calls t.Parallel.
func Scripts(t *testing.T, files fs.FS) {
	t.Helper()
	t.Parallel()
	scripts, err := loadScripts(files)
	if err != nil {
		t.Fatal(err)
	}
	if testing.Short() {
		scripts = slices.DeleteFunc(scripts, script.long)
	}
	if len(scripts) == 0 {
		Long(t)
	}
	for _, s := range scripts {
		name, only, _ := strings.Cut(strings.TrimPrefix(s.file, "testdata/"), ".")
		t.Run(name, func(t *testing.T) {
			switch only {
			case "root.txtar":
				t.Parallel()
				s.run(t, Root(t))
			case "user.txtar":
				t.Parallel()
				s.run(t, User(t))
			case "txtar":
				Each(t, s.run)
			default:
				t.Fatalf("%s: only .root or .user may come before .txtar", s.file)
			}
		})
	}
}

// A script is a testscript file.
type script struct {
	file, text string
	archive    *txtar.Archive
	library    block
}

const libraryFile = "testdata/lib.sh"

// Source gives [Caller.Shell] the functions of the package's testdata/lib.sh.
func (c *Caller) Source(files fs.FS) {
	c.t.Helper()
	text, err := fs.ReadFile(files, libraryFile)
	c.Check(err)
	c.library = block{libraryFile, 1, string(text)}
}

func loadScripts(files fs.FS) ([]script, error) {
	library, err := fs.ReadFile(files, libraryFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var scripts []script
	err = fs.WalkDir(files, "testdata", func(file string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(file) != ".txtar" {
			return err
		}
		text, err := fs.ReadFile(files, file)
		if err != nil {
			return err
		}
		s := script{file, string(text), txtar.Parse(text), block{libraryFile, 1, string(library)}}
		scripts = append(scripts, s)
		return s.check()
	})
	if err == nil && len(scripts) == 0 {
		err = errors.New("testdata holds no .txtar script")
	}
	return scripts, err
}

var (
	runsSomething = regexp.MustCompile(`(?m)^(! )?(bash|run) `)
	// These commands of testscript's would act as the test's own user, unseen by the check for
	// leaks, or would end a script unseen by the rule on skips.
	unsuitable = regexp.MustCompile(`(?m)^(\[.*\] )?(! )?(exec|cd|chmod|cp|env|mkdir|mv|rm|stdin|symlink|skip|stop)\b.*`)
)

const skipIfShort = "[short] skip"

func (s script) long() bool {
	return slices.Contains(strings.Split(string(s.archive.Comment), "\n"), skipIfShort)
}

// check refuses a script that could pass without doing what it shows.
func (s script) check() error {
	commands := string(s.archive.Comment)
	if !runsSomething.MatchString(commands) {
		return fmt.Errorf("%s runs nothing", s.file)
	}
	for _, line := range unsuitable.FindAllString(commands, -1) {
		if line != skipIfShort {
			return fmt.Errorf("%s: %q bypasses the harness: use run, bash or need", s.file, line)
		}
	}
	for _, file := range s.archive.Files {
		used := regexp.MustCompile(`(?m)^[^#\n].* ` + regexp.QuoteMeta(file.Name) + `$`)
		if !used.MatchString(commands) {
			return fmt.Errorf("%s never uses its file %s", s.file, file.Name)
		}
	}
	return nil
}

// block returns one of the script's files, or nothing if it has none of that name.
func (s script) block(name string) block {
	for _, file := range s.archive.Files {
		if file.Name == name {
			before, _, _ := strings.Cut(s.text, "\n-- "+name+" --\n")
			return block{s.file, strings.Count(before, "\n") + 3, string(file.Data)}
		}
	}
	return block{}
}

func (s script) run(t *testing.T, c *Caller) {
	c.library = s.library
	copied := filepath.Join(t.TempDir(), path.Base(s.file))
	c.Check(os.WriteFile(copied, []byte(s.text), 0o644))
	r := &scriptRun{script: s, caller: c}
	testscript.RunT(inlineT{t, strings.NewReplacer(copied, s.file)}, testscript.Params{
		Files:              []string{copied},
		RequireUniqueNames: true,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, c.env...)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"need": r.need, "run": r.command, "status": r.status, "bash": r.bash,
		},
	})
}

// A scriptRun has the commands that the harness adds to testscript's, for one caller.
type scriptRun struct {
	script
	caller *Caller
	last   Output
}

func (r *scriptRun) need(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) == 0 {
		ts.Fatalf("usage: need PROGRAM...")
	}
	for _, name := range args {
		switch name {
		case "libseccomp":
			NeedLibseccomp(r.caller.t, r.caller)
		case "guest-kernel":
			r.caller.Setenv("GUEST_RELEASE", r.caller.UseGuestKernel().Release)
		default:
			Need(r.caller.t, name)
		}
	}
}

func (r *scriptRun) command(ts *testscript.TestScript, negated bool, args []string) {
	if len(args) == 0 {
		ts.Fatalf("usage: [!] run PROGRAM ARG...")
	}
	r.show(ts, r.caller.Command(args[0], args[1:]...).Run())
	if negated == (r.last.Code == 0) {
		ts.Fatalf("unexpected status %d", r.last.Code)
	}
}

func (r *scriptRun) status(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) != 1 {
		ts.Fatalf("usage: status N")
	}
	if strconv.Itoa(r.last.Code) != args[0] {
		ts.Fatalf("status %d, want %s", r.last.Code, args[0])
	}
}

func (r *scriptRun) bash(ts *testscript.TestScript, negated bool, args []string) {
	var wrapper []string
	if len(args) > 0 && args[0] == "-mounts" {
		wrapper, args = []string{"unshare", "--mount"}, args[1:]
		if r.caller.UID != 0 {
			wrapper = append(wrapper, "--map-current-user", "--keep-caps")
		}
	}
	if negated || len(args) != 1 {
		ts.Fatalf("usage: bash [-mounts] FILE")
	}
	b := r.block(args[0])
	if strings.TrimSpace(b.text) == "" {
		ts.Fatalf("%s is empty or missing", args[0])
	}
	out, err := r.caller.runBlock(b, wrapper)
	r.show(ts, out)
	ts.Check(err)
	if out.Stdout != "" {
		ts.Fatalf("%s printed something that no line of it checks", args[0])
	}
}

// show hands a command's output to testscript, for stdout, stderr and cmp.
func (r *scriptRun) show(ts *testscript.TestScript, out Output) {
	r.last = out
	fmt.Fprint(ts.Stdout(), out.Stdout)
	fmt.Fprint(ts.Stderr(), out.Stderr)
}

// An inlineT has testscript run a script in the subtest that the harness has already made for it.
type inlineT struct {
	*testing.T
	names *strings.Replacer // from the script's copy to its name in the checkout
}

func (t inlineT) Run(_ string, body func(testscript.T)) { body(t) }
func (t inlineT) Parallel()                             {}
func (t inlineT) Verbose() bool                         { return false }

func (t inlineT) Log(args ...any) {
	if t.Failed() {
		fmt.Fprint(t.Output(), t.names.Replace(fmt.Sprint(args...)))
	}
}
