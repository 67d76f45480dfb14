package interpreter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jail/jail/cmd/internal/pool"
	"github.com/jail/jail/nsjail"
)

func TestMain(m *testing.M) {
	nsjail.Init()
	home, err := os.MkdirTemp("", "interpreter")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(home)
	os.Setenv("JAIL_HOME", home)
	m.Run()
}

// start returns an interpreter in a new sandbox, or skips the test if the host lacks one of the files.
func start(t *testing.T, needs ...string) *Interpreter {
	t.Parallel()
	for _, name := range needs {
		if _, err := os.Stat(name); err != nil && os.Getenv("CI") == "true" {
			t.Fatal(err)
		} else if err != nil || testing.Short() {
			t.Skip("it is long, and needs", name)
		}
	}
	policy := nsjail.Policy{Timeout: nsjail.Unlimited, MaxOutput: nsjail.Unlimited}
	sandboxes, err := pool.New(pool.Config{Policy: policy, Max: 1})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sandboxes.Close)
	sandbox, err := sandboxes.Create(t.Context(), pool.Spec{})
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("no sandbox starts here:", err)
	} else if err != nil {
		t.Fatal(err)
	}
	return New(sandbox, Options{Dir: "/tmp", Env: []string{"KEPT=sandbox"}})
}

// transcript runs a cell, and gives its events a line each. It interrupts a cell that prints "stop me".
func transcript(t *testing.T, c *Context, cell Cell) string {
	t.Helper()
	ctx, interrupt := context.WithTimeout(t.Context(), 3*time.Minute)
	defer interrupt()
	var said []string
	var last EventType
	outcome, err := c.Run(ctx, cell, func(e Event) {
		switch e.Type {
		case Stdout, Stderr:
			if strings.Contains(e.Text, "stop me") {
				interrupt()
			}
			if last != e.Type {
				said = append(said, string(e.Type)+" ")
			}
			said[len(said)-1] += strings.ReplaceAll(e.Text, "\n", "|")
		case Displayed:
			var text strings.Builder
			encoder := json.NewEncoder(&text)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(e.Result)
			short := strings.NewReplacer(`{"is_main_result":true,`, "value {", `{"is_main_result":false,`, "display {", "\n", "").Replace(text.String())
			said = append(said, regexp.MustCompile(`"iVBORw[^"]*"`).ReplaceAllString(short, "PNG"))
		case Failed:
			said = append(said, fmt.Sprintf("error %s: %s [%s]", e.Error.Name, e.Error.Value, strings.ReplaceAll(e.Error.Traceback, "\n", "|")))
		}
		last = e.Type
	})
	if err != nil {
		t.Fatal(err)
	}
	if r := outcome.Result; r.ExitCode != 0 {
		said = append(said, fmt.Sprint(r.Status, " ", r.ExitCode))
	}
	if outcome.Lost {
		said = append([]string{"lost"}, said...)
	}
	return strings.Join(said, "\n")
}

// want checks a cell's transcript against a pattern, in which … stands for anything.
func want(t *testing.T, c *Context, cell Cell, pattern string) {
	t.Helper()
	got := transcript(t, c, cell)
	if !regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), "…", ".*") + `$`).MatchString(got) {
		t.Errorf("%.500s\n-- got --\n%.3000s\n-- want --\n%s", cell.Code, got, pattern)
	}
}

// notebook runs the cells of a file in testdata, in order. Each follows a line
// of ====, and its transcript follows a line of ----.
func notebook(t *testing.T, c *Context, name string) {
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	for _, cell := range strings.Split(string(text), "====\n")[1:] {
		code, pattern, _ := strings.Cut(cell, "\n----\n")
		want(t, c, Cell{Code: code}, strings.TrimSuffix(pattern, "\n"))
	}
}

const (
	python   = "/usr/bin/python3"
	node     = "/usr/bin/node"
	bash     = "/bin/bash"
	packages = "/usr/lib/python3/dist-packages/"
)

func TestPython(t *testing.T) { notebook(t, start(t, python).Default(Python), "python.txt") }
func TestBash(t *testing.T)   { notebook(t, start(t, bash).Default(Bash), "bash.txt") }

func TestPythonLibraries(t *testing.T) {
	notebook(t, start(t, packages+"matplotlib", packages+"pandas", packages+"PIL", packages+"IPython").Default(Python), "libraries.txt")
}

func TestJavaScript(t *testing.T) { notebook(t, start(t, node).Default(JavaScript), "javascript.txt") }

func TestTypeScript(t *testing.T) {
	notebook(t, start(t, node, "/usr/share/nodejs/typescript").Default(TypeScript), "typescript.txt")
}

func TestVariablesLastForOneCell(t *testing.T) {
	in := start(t, python, node, bash)
	const show = `echo "${KEPT-none}" "${ADDED-none}"; env | grep JAIL_SOURCE; true`
	for language, code := range map[Language]string{
		Python: "!" + show, Bash: "sh -c '" + show + "'",
		JavaScript: "void child_process.execSync('" + show + "', {stdio: 'inherit'})",
	} {
		want(t, in.Default(language), Cell{Code: code, Env: map[string]string{"KEPT": "cell", "ADDED": "a='é'\n$b"}}, "stdout cell a='é'|$b|")
		want(t, in.Default(language), Cell{Code: code}, "stdout sandbox none|")
	}
}

func TestAScriptWaitsOnlyForTheCellsOwnWork(t *testing.T) {
	c := start(t, node).Default(JavaScript)
	const late = "void setTimeout(() => require('crypto').randomBytes(1, () => setTimeout(console.log, 20, 'late')), 20)"
	want(t, c, Cell{Code: late, AsScript: true}, "stdout late|")
	want(t, c, Cell{Code: "void setTimeout(() => { throw new RangeError('late') }, 20)", AsScript: true}, "error RangeError: late …exited 1")
	want(t, c, Cell{Code: "console.log('stop me'); void setInterval(() => {}, 50)", AsScript: true}, "stdout stop me|\nerror Interrupted…cancelled 137")
	want(t, c, Cell{Code: "void setInterval(() => {}, 50)"}, "")
	want(t, c, Cell{Code: "void setTimeout(console.log, 50, 'late')", AsScript: true}, "stdout late|")
}

func TestLimitsInterruptACell(t *testing.T) {
	c := start(t, python).Default(Python)
	want(t, c, Cell{Code: "import signal, time; x = 1"}, "")
	want(t, c, Cell{Code: "time.sleep(300)", Timeout: time.Millisecond}, "error KeyboardInterrupt…timeout 124")
	want(t, c, Cell{Code: "print('x' * 2000); time.sleep(300)", MaxOutput: 1000}, "…output 137")
	want(t, c, Cell{Code: "display('x' * 2000); time.sleep(300)", MaxOutput: 1000}, "…output 137")
	want(t, c, Cell{Code: "x"}, `value {"text":"1"}`)
	want(t, c, Cell{Code: "signal.signal(2, signal.SIG_IGN); print('stop me'); time.sleep(300)"}, "lost\nstdout stop me|\nerror KernelDied…cancelled 137")
	want(t, c, Cell{Code: "x"}, "error NameError…")
}

func TestOutputBetweenCellsIsBoundedAndBlocksNothing(t *testing.T) {
	in := start(t, bash)
	other, err := in.Create(Bash, "")
	if err != nil {
		t.Fatal(err)
	}
	want(t, in.Default(Bash), Cell{Code: "mkfifo go done; { read <go; head -c 1M /dev/zero; echo >done; } &"}, "")
	want(t, other, Cell{Code: "echo >go; read <done"}, "")
	if got := transcript(t, in.Default(Bash), Cell{}); len(got) > 256<<10 || !strings.Contains(got, "bytes printed between cells were left out") {
		t.Errorf("got %d bytes: %q", len(got), strings.ReplaceAll(got, "\x00", ""))
	}
}

func TestContexts(t *testing.T) {
	in := start(t, bash)
	want(t, in.Default(Bash), Cell{Code: "mkdir sub; x=default"}, "")
	c, err := in.Create(Bash, "sub")
	if err != nil {
		t.Fatal(err)
	}
	want(t, c, Cell{Code: "echo $PWD $x; n=0"}, "stdout /tmp/sub|")

	var cells sync.WaitGroup
	for range 8 {
		cells.Go(func() { want(t, c, Cell{Code: "was=$n; sleep .01; n=$((was + 1))"}, "") })
	}
	cells.Wait()
	want(t, c, Cell{Code: "echo $n"}, "stdout 8|")

	var count int
	outcome, err := c.Run(t.Context(), Cell{Code: "echo; sleep 300"}, func(e Event) {
		if count = max(count, e.Count); e.Type == Stdout {
			c.Restart()
		}
	})
	if count != 11 || !outcome.Lost || err != nil {
		t.Errorf("cell %d was restarted: %+v, %v", count, outcome, err)
	}
	want(t, c, Cell{Code: "echo ${n-gone}"}, "stdout gone|")

	c.Remove()
	_, lookup := in.Context(c.ID)
	_, run := c.Run(t.Context(), Cell{}, nil)
	if !errors.Is(lookup, ErrNoContext) || !errors.Is(run, ErrNoContext) {
		t.Errorf("after removal: %v, %v", lookup, run)
	}
	if _, err := in.Create(Bash, "absent"); !errors.Is(err, pool.ErrInvalid) || len(in.Contexts()) != 3 {
		t.Errorf("a missing folder gave %v, and left %d contexts", err, len(in.Contexts()))
	}
	for _, cell := range []Cell{{Code: "\x00"}, {Env: map[string]string{"A=B": ""}}, {Code: strings.Repeat("#", maxCellBytes+1)}} {
		if _, err := in.Default(Bash).Run(t.Context(), cell, nil); !errors.Is(err, pool.ErrInvalid) {
			t.Errorf("%.20q %v: %v", cell.Code, cell.Env, err)
		}
	}
	for len(in.contexts) < maxContexts {
		in.add(Bash, "")
	}
	if _, err := in.Create(Bash, ""); !errors.Is(err, pool.ErrFull) {
		t.Errorf("one context too many: %v", err)
	}
}
