package flags

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/option"
)

// The sample is a released format: add others beside it, and never change it.
const sample = "testdata/version1.toml"

// parseWith parses args after a --policy that holds text, in dir.
func parseWith(t *testing.T, dir, text string, args ...string) (nsjail.Policy, error) {
	name := filepath.Join(dir, "jail.toml")
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return NewSet("jail").Parse(append(args, "--policy", name))
}

func TestVersion1InEveryEncoding(t *testing.T) {
	t.Setenv("HOME", "/home/a")
	dir := filepath.Join(t.TempDir(), "a:b")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	want := nsjail.Policy{
		Memory: 512 << 20, Timeout: 90 * time.Second, CPUs: 1.5, Pids: 1000, Keep: true, Seccomp: "strict",
		CopyOnWrite: []nsjail.Share{{Source: dir}},
		ReadOnly:    []nsjail.Share{{Source: filepath.Dir(dir) + "/data", Target: "/data"}, {Source: "/home/a/models"}},
		Hide:        []string{dir + "/config/prod.yml"}, Tools: []string{"node", dir + "/.venv/bin/python"},
		AllowHosts: []string{"example.com"}, Env: []string{"CI=1", "GREETING=grüß dich"},
	}
	raw, _ := os.ReadFile(sample)
	windows := strings.ReplaceAll(string(raw), "\n", "\r\n")
	forms := []string{string(raw), "\ufeff" + windows}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		for _, mark := range []unicode.BOMPolicy{unicode.UseBOM, unicode.IgnoreBOM} {
			text, _ := unicode.UTF16(order, mark).NewEncoder().String(windows)
			forms = append(forms, text)
		}
	}
	want.Protect = []string{dir + "/jail.toml"}
	for i, text := range forms {
		if got, err := parseWith(t, dir, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("form %d: %+v, %v", i, got, err)
		}
	}
}

func TestFileErrors(t *testing.T) {
	for text, want := range map[string]string{
		"\n\nmax_output = 1":                    `line 3: there is no key "max_output"; did you mean max-output?`,
		"memory = 512":                          "line 1: memory = \"512\": a size needs a unit",
		"without = [\n'cgroup',\n'landlok',\n]": "line 3: without = \"landlok\": did you mean landlock?",
		"isolation = 'vm'":                      "native, gvisor, microvm, wasm",
		"\naudit = false":                       "line 2: audit: it takes FILE|off",
		"cpus = 1\ncpus = 2":                    "line 2: cpus is set twice",
		"cpus = 1\nmemory = 512M\n":             "line 2: not TOML",
		"cpus = 1\nro = ['a'":                   "line 2: not TOML",
		"memory = ['1G']":                       "not a list",
		"ro = [['a']]":                          "not a list",
		"timeout = 1e-999":                      "out of range",
		"timeout = -1":                          "not a duration",
		"\n[limits]\ncpus = 1":                  "line 2: there is no table [limits]",
		"[env]\nA = 1\nmemory = '1G'":           "line 3: memory is under [env]",
		"cpus =\u00a01":                         "U+00A0",
		"version = 2":                           "upgrade",
		"policy = 'other.toml'":                 `there is no key "policy"`,
		"ro = " + strings.Repeat("[", 500_000):  "line 1: not TOML",
		strings.Repeat("\n", maxFileBytes+1):    "1 MiB",
	} {
		if _, err := parseWith(t, t.TempDir(), text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: %v, want %s", text, err, want)
		}
	}
}

func TestFlagsWin(t *testing.T) {
	dir := t.TempDir()
	got, err := parseWith(t, dir, "memory = '1G'\npids = 9\nallow-secrets = true\nrw = ['a', 'b:/b']\nwithout = 'cgroup,landlock'\nenv = {A = 1}",
		"-m", "0", "--allow-secrets=false", "--ro", dir+"/a", "--require", "landlock", "--env", "A=2")
	want := nsjail.Policy{
		Memory: nsjail.Unlimited, Pids: 9, Env: []string{"A=1", "A=2"},
		ReadOnly: []nsjail.Share{{Source: dir + "/a"}}, Writable: []nsjail.Share{{Source: dir + "/b", Target: "/b"}},
		Without: []nsjail.Layer{nsjail.Cgroup}, Require: []nsjail.Layer{nsjail.Landlock}, Protect: []string{dir + "/jail.toml"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestEveryListIsBounded(t *testing.T) {
	for _, flag := range Table() {
		if !Repeatable(flag) || flag.Name == "policy" {
			continue
		}
		args := slices.Repeat([]string{"--" + flag.Name + "=x"}, maxItems+1)
		if _, err := NewSet("jail").Parse(args[1:]); err != nil {
			t.Errorf("--%s at the limit: %v", flag.Name, err)
		}
		if _, err := NewSet("jail").Parse(args); errors.Is(err, errTooManyItems) == (flag.Name == "allow-package") {
			t.Errorf("--%s past the limit: %v", flag.Name, err)
		}
	}
}

func FuzzPolicyFile(f *testing.F) {
	raw, _ := os.ReadFile(sample)
	f.Add(raw)
	f.Add([]byte("env = {a.b = [1e3]}\n[[x]]"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		file, err := parsePolicyFile(raw)
		if err == nil {
			if err := apply(new(nsjail.Policy), file.settings); err != nil {
				t.Errorf("a checked file failed: %v", err)
			}
		} else if !strings.HasPrefix(err.Error(), "line ") && !strings.Contains(err.Error(), "UTF-8") {
			t.Errorf("an error has no line: %v", err)
		}
	})
}

func TestEveryFlagSetsItsField(t *testing.T) {
	samples := map[option.Kind]string{option.Switch: "true", option.Size: "1M"}
	for _, flag := range Table() {
		if flag == &policyFlag {
			continue
		}
		policy, err := NewSet("jail").Parse([]string{"--" + flag.Name + "=" + cmp.Or(samples[flag.Kind], "1")})
		if used := slices.Collect(option.Used(&policy)); err != nil || !slices.Equal(used, []*option.Option{flag}) {
			t.Errorf("--%s gave %+v, %v", flag.Name, policy, err)
		}
	}
}
