package harness

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

//go:embed shell.sh
var shellFunctions string

// A block is bash source, with the place where it is written.
type block struct {
	file string
	line int
	text string
}

// padded returns the text after enough blank lines that its line numbers are those of its file.
func (b block) padded() string { return strings.Repeat("\n", max(b.line-1, 0)) + b.text }

// check refuses the two forms whose failure bash ignores even under errexit.
func (b block) check() error {
	file, err := syntax.NewParser().Parse(strings.NewReader(b.padded()), b.file)
	if err != nil {
		return err
	}
	var problems []error
	var conditions []*syntax.Stmt
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.IfClause:
			conditions = append(conditions, node.Cond...)
		case *syntax.WhileClause:
			conditions = append(conditions, node.Cond...)
		case *syntax.Stmt:
			if slices.Contains(conditions, node) {
				return false
			}
			if list, ok := node.Cmd.(*syntax.BinaryCmd); node.Negated || ok && list.Op == syntax.AndStmt {
				problems = append(problems, fmt.Errorf(`%s:%d: "! a" and "a && b" cannot fail: use exits, or two lines`, b.file, node.Pos().Line()))
			}
		}
		return true
	})
	return errors.Join(problems...)
}

// runBlock runs b after the harness's functions and the package's, in a bash that wrapper starts if
// it is not empty. The error names the first line that failed.
func (c *Caller) runBlock(b block, wrapper []string, args ...string) (Output, error) {
	c.t.Helper()
	dir := c.publicDir()
	defer removeTree(dir)
	failures := c.WriteFile(filepath.Join(dir, "failures"), "")
	const finished = "finished\n"
	driver := fmt.Sprintf("failures=%q\n", failures)
	var names []string
	for i, b := range []block{{"shell.sh", 1, shellFunctions}, c.library, b} {
		if err := b.check(); err != nil {
			return Output{}, err
		}
		path := c.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".sh")), b.padded())
		driver += fmt.Sprintf(". %q\n", path)
		names = append(names, path, b.file)
	}
	driver += fmt.Sprintf(`printf %q >>"$failures"`, finished)

	argv := slices.Concat(wrapper, []string{"bash", "--norc", "-c", driver, "bash"}, args)
	cmd := c.Command(argv[0], argv[1:]...)
	cmd.label = b.text
	out := cmd.Run()
	report, ended := strings.CutSuffix(c.ReadFile(failures), finished)
	switch {
	case report != "":
		first, _, _ := strings.Cut(report, "\n") // the rest is that failure again, as each outer shell sees it
		return out, errors.New(strings.NewReplacer(names...).Replace(first))
	case !ended || out.Code != 0:
		return out, fmt.Errorf("bash ended early or badly, with status %d", out.Code)
	}
	return out, nil
}

// publicDir makes a folder that the caller can read, away from those that a test looks at.
func (c *Caller) publicDir() string {
	c.t.Helper()
	dir, err := os.MkdirTemp(top, "")
	c.Check(err)
	c.Check(os.Chmod(dir, 0o755))
	return dir
}

// Shell runs a few lines of bash for a test that needs Go for the rest. They are written as a
// block of a script is, with args in $1 and on, and the first that fails ends the test.
func (c *Caller) Shell(text string, args ...string) Output {
	c.t.Helper()
	if strings.Contains(text, "jq ") {
		Need(c.t, "jq")
	}
	_, file, line, _ := runtime.Caller(1)
	out, err := c.runBlock(block{filepath.Base(file), line, text}, nil, args...)
	if err != nil {
		c.t.Fatalf("%v\nstdout: %q\nstderr: %q", err, clip(out.Stdout), clip(out.Stderr))
	}
	return out
}
