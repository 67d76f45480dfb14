package network

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/jail/jail/integration/internal/harness"
)

func wantNoDenials(t *testing.T, r harness.Result) {
	t.Helper()
	if slices.ContainsFunc(r.Denials, func(d harness.Denial) bool { return d.Kind == "package" || d.Kind == "network" }) {
		t.Errorf("something was refused in %v", r)
	}
}

func wantNeverAsked(t *testing.T, s *server, parts ...string) {
	t.Helper()
	for _, request := range s.asked() {
		if !strings.HasPrefix(request, "GET ") || slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(request, part) }) {
			t.Errorf("the registry was asked %s", request)
		}
	}
}

// asPowerShellSaves is UTF-16 with a byte order mark and CRLF.
func asPowerShellSaves(text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))) {
		out = append(out, byte(unit), byte(unit>>8))
	}
	return string(out)
}

// forbidding starts an index that answers 403, as those on S3 do for a project that they lack.
func forbidding(t *testing.T) string {
	index := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	t.Cleanup(index.Close)
	return index.URL
}

func TestPip(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "/usr/lib/python3/dist-packages/pip/__init__.py")
	const pip = "/usr/bin/python3 -m pip -q install --no-compile --target lib "
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		files := pypiFiles()
		s := registry(t, files, "localhost")
		c.Setenv("PIP_CONFIG_FILE", c.WriteFile("pip.conf",
			"[global]\nindex-url = https://me:"+secret+"@localhost:"+s.port+"/simple/\ncert = "+c.WriteFile("ca.pem", s.cert)+"\n"))
		c.Setenv("PIP_EXTRA_INDEX_URL", "https://localhost:"+s.port+"/empty "+forbidding(t))

		hash := func(stem string) string {
			return fmt.Sprintf("--hash=sha256:%x", sha256.Sum256([]byte(files["/blobs/"+stem+"-py3-none-any.whl"])))
		}
		c.WriteFile("requirements.txt", asPowerShellSaves("# pinned\nDemo_App[fast]==1.0 \\\n    "+hash("demo_app-1.0.0")+
			"\ndemo.lib==2.0.0 ; python_version >= '3' "+hash("demo_lib-2.0.0")+"  # via demo-app\n"))
		r := c.JSON("--allow-packages", "requirements.txt", "--ro", "requirements.txt:/r.txt", "sh", "-c",
			pip+`-r /r.txt && cat lib/demo_app.py lib/demo_lib.py && ! env | grep `+secret)
		wantOutput(t, r, "version = '1.0.0'\nversion = '2.0.0'\n")
		wantNoDenials(t, r)

		r = c.JSON("--allow-package", "pypi:demo-app@1.0.0", "--allow-package", "pypi:demo-extra@1.0.0", "sh", "-c",
			pip+"demo-app || "+pip+"demo-extra==2.0.0 || echo refused")
		wantOutput(t, r, "refused\n")
		wantDenial(t, r, "package", "pypi:demo-lib", "--allow-package pypi:demo-lib")
		wantDenial(t, r, "package", "pypi:demo-extra (versions other than 1.0.0)", "--allow-package pypi:demo-extra")
		wantNeverAsked(t, s, "demo_app-2", "demo_extra")

		c.Setenv("PIP_NO_INDEX", "1")
		c.Jail("--allow-package", "pypi:demo-lib", "sh", "-c", pip+"demo-lib 2>/dev/null; test ! -e lib/demo_lib.py").Run().WantStderr("no-index")
	})
}

func TestNPM(t *testing.T) {
	harness.Long(t)
	harness.Need(t, "npm")
	const versions = ` >&2 && node -p '["app", "@demo/lib"].map(name => require(name + "/package.json").version).join()'`
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := registry(t, npmFiles())
		host := "127.0.0.1:" + s.port
		c.Setenv("TOKEN", secret)
		c.Setenv("NPM_CONFIG_USERCONFIG", c.WriteFile("npmrc", "registry=http://"+host+"/repo/\n//"+host+"/repo/:_authToken=${TOKEN}\n"))
		c.WriteFile("p/package.json", "{}")

		r := c.JSON("--allow-package", "npm:app@1.0.0", "--allow-package", "npm:@demo/lib", "--rw", "p:/p", "-C", "/p", "sh", "-c", "npm install app"+versions)
		wantOutput(t, r, "1.0.0,2.0.0\n")
		wantNoDenials(t, r)

		lock := c.ReadFile("p/package-lock.json")
		if strings.Contains(lock, "127.0.0.1") || !strings.Contains(lock, "https://registry.npmjs.org/") {
			t.Errorf("the lock file would not work outside: %s", lock)
		}
		c.WriteFile("p/package-lock.json", strings.ReplaceAll(lock, "https://registry.npmjs.org/", "http://"+host+"/repo/"))
		r = c.JSON("--allow-packages", "p/package-lock.json", "--rw", "p:/p", "-C", "/p", "sh", "-c",
			"npm ci"+versions+" && ! npm install extra >&2")
		wantOutput(t, r, "1.0.0,2.0.0\n")
		wantDenial(t, r, "package", "npm:extra", "--allow-package npm:extra")
		wantNeverAsked(t, s, "app-2", "extra")
	})
}

func TestGo(t *testing.T) {
	harness.Long(t)
	out, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		harness.Skip(t, "no go command: %v", err)
	}
	root := strings.TrimSpace(string(out))
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		if c.Command("test", "-x", root+"/bin/go").Run().Code != 0 {
			harness.Skip(t, "uid %d cannot run %s/bin/go", c.UID, root)
		}
		s := registry(t, goFiles())
		c.Setenv("GOENV", c.WriteFile("goenv", "GOPROXY=http://127.0.0.1:"+s.port+"/empty,http://127.0.0.1:"+s.port+",direct\nGOSUMDB=off\n"))
		c.Setenv("NETRC", c.WriteFile("netrc", "machine 127.0.0.1 login me password "+secret+"\n"))
		c.WriteFile("p/go.mod", "module p\n\ngo 1.21\n")
		c.WriteFile("p/p.go", "package p\n\nimport _ \"mods.test/Demo/app/sub\"\n")
		run := func(script string, flags ...string) harness.Result {
			return c.JSON(append(flags, "--ro", root+":/go", "--env", "PATH=/go/bin:/usr/bin:/bin", "--rw", "p:/p", "-C", "/p", "sh", "-c", script)...)
		}

		r := run("go get mods.test/Demo/app/sub || echo refused", "--allow-package", "go:mods.test/Demo/app@v1.0.0")
		wantOutput(t, r, "refused\n")
		wantDenial(t, r, "package", "go:mods.test/Demo/lib@v1.0.0", "--allow-package go:mods.test/Demo/lib@v1.0.0")
		wantNeverAsked(t, s, "lib")

		const modules = "p\nmods.test/Demo/app v1.0.0\nmods.test/Demo/lib v1.0.0\n"
		r = run("go get mods.test/Demo/app/sub && go list -m all", "--allow-package", "go:mods.test/Demo/app@v1.0.0", "--allow-package", "go:mods.test/Demo/lib")
		wantOutput(t, r, modules)
		wantNoDenials(t, r)

		r = run("go build && go list -m all && ! go get mods.test/Demo/app@v1.2.0", "--allow-packages", "p/go.sum")
		wantOutput(t, r, modules)
		wantDenial(t, r, "package", "go:mods.test/Demo/app@v1.2.0", "--allow-package go:mods.test/Demo/app@v1.2.0")
		wantNeverAsked(t, s, "app/@v/v1.2.0", "sumdb", "/sub")
	})
}

func TestMirrorPassesNothingOn(t *testing.T) {
	harness.Need(t, "curl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		elsewhere := serve(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "file%s\n", r.Header.Get("Authorization"))
		})
		s := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Note") != "" {
				t.Error("a header was passed on")
			}
			switch r.URL.Path {
			case "/app":
				fmt.Fprint(w, `{"versions": {"1.0.0": {"dist": {"tarball": "/blob"}}, "2.0.0": {"dist": {"tarball": "/blob2"}}}}`)
			case "/blob":
				http.Redirect(w, r, "http://127.0.0.1:"+elsewhere.port+"/", http.StatusFound)
			default:
				http.Error(w, r.Header.Get("Authorization"), http.StatusUnauthorized)
			}
		})
		c.Setenv("npm_config_registry", "http://me:"+secret+"@127.0.0.1:"+s.port)
		r := c.JSON("--allow-package", "npm:app@1.0.0", "--allow-package", "npm:locked", "sh", "-c", `m=$npm_config_registry
			status() { curl -s --path-as-is -o /dev/null -w '%{http_code}\n' "$@"; }
			curl -s -H 'X-Note: note' "${m}app/-/app-1.0.0.tgz?note"
			status -X PUT -d note ${m}app; status ${m}app/-/app-2.0.0.tgz; status ${m}app/../extra; status ${GOPROXY}sumdb/sum.test/lookup/note
			curl -s ${m}locked`)
		wantOutput(t, r, "file\n405\n403\n404\n404\njail: the registry answered with status 401; check the credentials in your own client's settings\n")
		wantDenial(t, r, "package", "npm:app@2.0.0", "--allow-package npm:app@2.0.0")
		if want := []string{"GET /app", "GET /blob", "GET /locked"}; !slices.Equal(s.asked(), want) || strings.Contains(r.Text, secret) {
			t.Errorf("the registry was asked %v in %v", s.asked(), r)
		}
	})
}

func TestPackageFlags(t *testing.T) {
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		for _, name := range []string{"", "requests", "cargo:serde", "pypi:", "pypi:a==1", "npm:a@^1", "go:a.test/b@latest"} {
			c.Jail("--allow-package", name, "true").Run().WantRefusal("--allow-package")
		}
		c.Jail("--allow-packages", "absent.txt", "true").Run().WantRefusal("absent.txt")
		c.Jail("--allow-packages", c.WriteFile("bad.txt", "a\nb 1.0\n"), "true").Run().WantRefusal("bad.txt", "line 2")
		c.Bash(`$J --plan --allow-packages <(echo 'A_b>=2, <3') true`).Run().WantStdout("the mirror serves pypi:a-b@>=2,<3")
		c.Setenv("GOPROXY", "off")
		c.Jail("--allow-package", "go:a.test/b", "echo", "ran").Run().WantRefusal("GOPROXY")
	})
}

func TestPassedOverVersionsInASession(t *testing.T) {
	harness.Need(t, "curl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		c.Setenv("npm_config_registry", "http://me:"+secret+"@127.0.0.1:"+registry(t, npmFiles()).port+"/repo")
		id := strings.TrimSpace(c.Ctl("session", "start", "--allow-package", "npm:app@1.0.0").Run().WantCode(0).Stdout)
		defer func() { c.Ctl("session", "stop", id).Run().WantCode(0) }()
		r := c.JSON("--session", id, "sh", "-c", "curl -sf ${npm_config_registry}app | grep -c 2.0.0; true")
		wantOutput(t, r, "0\n")
		wantDenial(t, r, "package", "npm:app (versions other than 1.0.0)", "--allow-package npm:app")
		wantNoDenials(t, c.JSON("--session", id, "true"))
	})
}
