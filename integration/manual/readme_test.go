// Package manual holds the README and docs/ to what the programs do.
package manual

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.ModuleRoot(t), name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// recipes returns the README's code blocks in one language.
func recipes(t *testing.T, language string) (blocks []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, "README.md"), -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("the README has no %s block", language)
	}
	return blocks
}

func asInstalled(t *testing.T, body func(t *testing.T, c *harness.Caller)) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("PATH", filepath.Dir(harness.Binary(t, "jail"))+":/usr/local/bin:/usr/bin:/bin")
		body(t, c)
	})
}

func TestShellRecipes(t *testing.T) {
	harness.Need(t, "python3", "git", "curl", "jq")
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(server.Close)
	port := server.URL[strings.LastIndex(server.URL, ":"):]
	blocks := recipes(t, "console")
	asInstalled(t, func(_ *testing.T, c *harness.Caller) {
		for _, block := range blocks {
			var script, want string
			for line := range strings.Lines(strings.ReplaceAll(block, ":8000", port)) {
				if command, ok := strings.CutPrefix(line, "$ "); ok {
					script += command
				} else {
					want += line
				}
			}
			c.Bash("set -e\n"+script).Run().Want(0, want)
		}
	})
}

// The comment that ends it is what it prints. The SDK's recipe is run in integration/serve.
func TestPythonRecipe(t *testing.T) {
	harness.Need(t, "python3")
	python := recipes(t, "python")[0]
	asInstalled(t, func(_ *testing.T, c *harness.Caller) {
		c.Command("python3", "-c", python).Run().WantCode(0).WantLines(strings.TrimSpace(python[strings.LastIndex(python, "# ")+2:]))
	})
}

func TestMCPRecipe(t *testing.T) {
	var config struct {
		MCPServers map[string]struct {
			Command string
			Args    []string
		}
	}
	if err := json.Unmarshal([]byte(recipes(t, "json")[0]), &config); err != nil {
		t.Fatal(err)
	}
	server := config.MCPServers["jail"]
	asInstalled(t, func(_ *testing.T, c *harness.Caller) {
		c.Shell(`coproc "$@"
			echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}' >&${COPROC[1]}
			read -r <&${COPROC[0]}
			echo '{"jsonrpc":"2.0","method":"notifications/initialized"}' >&${COPROC[1]}
			echo '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"run_command","arguments":{"command":"echo sum$((6*7))"}}}' >&${COPROC[1]}
			head -1 <&${COPROC[0]}; exec {COPROC[1]}>&-; wait`, append([]string{server.Command}, server.Args...)...).WantStdout("sum42")
	})
}

func TestEveryPageIsListedAndEveryLinkLeadsSomewhere(t *testing.T) {
	root := harness.ModuleRoot(t)
	pages, _ := filepath.Glob(filepath.Join(root, "docs", "*"))
	readme := read(t, "README.md")
	for _, page := range append(pages, filepath.Join(root, "README.md")) {
		name, _ := filepath.Rel(root, page)
		if name != "README.md" && !strings.Contains(readme, "("+name+")") {
			t.Errorf("the README does not list %s", name)
		}
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)[#)]`).FindAllStringSubmatch(read(t, name), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s links to %s: %v", name, link[1], err)
			}
		}
	}
}
