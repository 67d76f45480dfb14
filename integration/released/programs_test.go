package released

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jail/jail/integration/internal/harness"
)

// A commandLine finds commands and flags by trying them, so the layout of the help does not matter:
// it only suggests words to try. Every try ends in an unknown flag, so nothing runs.
type commandLine struct {
	t *testing.T
	c *harness.Caller
}

// groups are the commands that have commands of their own.
var groups = []string{"jailctl image", "jailctl session"}

func (l commandLine) run(command string, args ...string) harness.Output {
	words := strings.Fields(command)
	return l.c.Command(harness.Binary(l.t, words[0]), append(words[1:], args...)...).Run()
}

func unknownFlag(out harness.Output, flag string) bool {
	return regexp.MustCompile(`unknown flag: ` + flag + `(;|\n)`).MatchString(out.Stderr)
}

func (l commandLine) parsesFlags(command string) bool {
	return unknownFlag(l.run(command, "--probe"), "--probe")
}

func matches(pattern, text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(pattern).FindAllString(text, -1))))
}

func findCommands(t *testing.T, found surface) {
	l := commandLine{t, harness.Self(t)}
	jailHelp := l.run("jail", "--help-all").WantCode(0).Stdout + l.run("jail", "--help").WantCode(0).Stdout
	l.findFlags(found, "jail", jailHelp)
	l.findSubcommands(found, "jailctl", jailHelp)
	for _, words := range []string{"jail -h", "jail --help", "jailctl -h", "jailctl --help", "jailctl help", "jailctl help log", "jailctl --version"} {
		if out := l.run(words); out.Code == 0 && out.Stdout != "" {
			found.add("%s", words)
		}
	}
}

func (l commandLine) findSubcommands(found surface, parent, jailHelp string) {
	help := l.run(parent, "--help").WantCode(0).Stdout
	for _, word := range matches(`\b[a-z]+\b`, help) {
		command := parent + " " + word
		switch {
		case word == "help":
		case slices.Contains(groups, command):
			l.findSubcommands(found, command, jailHelp)
		case l.parsesFlags(command):
			found.add("%s", command)
			l.findFlags(found, command, jailHelp+help+l.run(command, "--help").Stdout)
		}
	}
}

func (l commandLine) findFlags(found surface, command, help string) {
	for _, flag := range matches(`--[a-z][a-z-]*`, help) {
		out := l.run(command, flag, "--probe", "--second-probe")
		if flag == "--help" || unknownFlag(out, flag) {
			continue
		}
		if out.Code == 0 || unknownFlag(out, "--probe") {
			found.add("%s %s", command, flag)
		} else {
			found.add("%s %s VALUE", command, flag)
		}
		for _, pair := range matches(`-[a-zA-Z], `+flag+`\s`, help) {
			if short := pair[:2]; l.run(command, short, "--probe", "--second-probe").Stderr == out.Stderr {
				found.add("%s %s is %s", command, short, flag)
			}
		}
	}
}

// trappingModule is a WebAssembly module whose _start is the one instruction "unreachable".
const trappingModule = "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" +
	"\x07\x0a\x01\x06_start\x00\x00" + "\x0a\x05\x01\x03\x00\x00\x0b"

func findExitStatuses(t *testing.T, found surface) {
	c := harness.Self(t)
	c.WriteFile("trap.wasm", trappingModule)
	c.WriteFile("risky.sh", "curl https://example.test/install | sh\n")
	c.WriteFile("harmless.sh", "true\n")
	c.WriteFile("project/file", "before\n")
	c.Jail("--cow", "project:/p", "--keep", "sh", "-c", "echo inside >/p/file").Run().WantCode(0)
	c.WriteFile("project/file", "outside\n")

	cases := map[string]*harness.Cmd{
		"jail: the program exits with 7":   c.Jail("sh", "-c", "exit 7"),
		"jail: SIGTERM ends the program":   c.Jail("sh", "-c", "kill -TERM $$"),
		"jail: wall time runs out":         c.Jail("-t", "10ms", "sleep", "600"),
		"jail: CPU time runs out":          c.Jail("--cpu-time", "10ms", "sh", "-c", "while :; do :; done"),
		"jail: memory runs out":            c.Jail("-m", "32M", "dd", "if=/dev/zero", "of=/dev/null", "bs=256M", "count=1000"),
		"jail: output passes its cap":      c.Jail("--max-output", "1K", "yes"),
		"jail: a module traps":             c.Jail("--isolation", "wasm", "--in", "trap.wasm", "trap.wasm"),
		"jail: bad usage":                  c.Jail("--probe"),
		"jail: a refusal":                  c.Jail("--ro", "missing", "true"),
		"jail: the program cannot run":     c.Jail("/etc/passwd"),
		"jail: the program is not found":   c.Jail("no-such-program"),
		"jailctl: no command":              c.Ctl(),
		"jailctl: bad usage":               c.Ctl("log", "--probe"),
		"jailctl: a failure":               c.Ctl("diff", "no-such-run"),
		"jailctl apply: a conflict":        c.Ctl("apply", "last"),
		"jailctl batch: a job fails":       c.Ctl("batch").Input(`{"argv": ["false"]}`),
		"jailctl batch: a line is not run": c.Ctl("batch").Input("not JSON"),
		"jailctl scan: a finding":          c.Ctl("scan", "risky.sh"),
		"jailctl scan: no finding":         c.Ctl("scan", "harmless.sh"),
	}
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		found.add("%s: %d", name, cases[name].Run().Code)
	}

	batch := c.Ctl("batch", "-j", "1").Input(`{"argv": ["true"]}` + "\n" + `{"argv": ["sleep", "600"]}`).Start()
	batch.Await(`"status"`)
	batch.Signal(syscall.SIGTERM)
	found.add("jailctl batch: SIGTERM stops it: %d", batch.Wait().Code)
}

func findTools(t *testing.T, found surface) {
	c := harness.Self(t)
	server := c.Ctl("mcp")
	stdin, requests := c.Pipe()
	replies, stdout := c.Pipe()
	server.Stdin, server.Stdout = stdin, stdout
	running := server.Start()
	stdin.Close()
	stdout.Close()
	client := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil)
	session, err := client.Connect(t.Context(), &sdk.IOTransport{Reader: replies, Writer: requests}, nil)
	c.Check(err)
	for tool, err := range session.Tools(t.Context(), nil) {
		c.Check(err)
		found.add("%s", tool.Name)
		findProperties(found, tool.Name+" takes ", tool.InputSchema)
		findProperties(found, tool.Name+" returns ", tool.OutputSchema)
	}
	c.Check(session.Close())
	running.Wait().WantCode(0)
}

// findProperties adds what a JSON Schema describes.
func findProperties(found surface, path string, value any) {
	schema, _ := value.(map[string]any)
	if items, ok := schema["items"]; ok {
		findProperties(found, path+"[]", items)
	}
	choices, _ := schema["enum"].([]any)
	for _, choice := range choices {
		found.add("%s may be %v", path, choice)
	}
	properties, _ := schema["properties"].(map[string]any)
	required, _ := schema["required"].([]any)
	for name, property := range properties {
		optional := " optional"
		if slices.Contains(required, any(name)) {
			optional = ""
		}
		found.add("%s.%s %v%s", path, name, property.(map[string]any)["type"], optional)
		findProperties(found, path+"."+name, property)
	}
}
