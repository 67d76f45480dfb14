package packages

import (
	"net/http"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

const (
	pyproject = "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['demo-app']\n"
	importApp = ` >&2; .venv/bin/python -c 'import demo_app as a, demo_lib as b, demo_leaf as c; print(a.version, b.version, c.version)'`
	imported  = "2.0 1.0 2.0\n"
	secret    = "canary-77e0"
)

func TestPythonClients(t *testing.T) {
	t.Parallel()
	folder := pythonClients(t)
	uv := "UV_PYTHON=/usr/bin/python3 " + folder + "/bin/uv "
	start := func(t *testing.T, variable, password string) (*harness.Caller, *registry) {
		t.Parallel()
		c, s := harness.User(t), pythonRegistry(t, password)
		stayLocal(t, c)
		index := s.url + "/simple"
		if password != "" {
			index = strings.Replace(index, "//", "//me:"+password+"@", 1)
		}
		c.Setenv(variable, index)
		return c, s
	}
	flags := func(more ...string) []string { return append([]string{"--ro", folder}, more...) }
	oneFlag := flags("--allow-package", "pypi:demo-app", "--with-deps")

	t.Run("uv", func(t *testing.T) {
		c, s := start(t, "UV_DEFAULT_INDEX", "")
		const export = "export -q --no-emit-project -o pylock.toml"
		fromPylock := uv + "venv -q; " + uv + "pip sync -p .venv pylock.toml" + importApp

		c.WriteFile("in/pyproject.toml", pyproject)
		inside(t, c, "in", uv+"sync; "+uv+export+importApp, imported, oneFlag...)
		copyFiles(c, "in", "in-out", "pyproject.toml", "uv.lock")
		outside(c, "in-out", uv+"sync --locked"+importApp, imported)

		c.WriteFile("out/pyproject.toml", pyproject)
		outside(c, "out", uv+"lock; "+uv+export, "")
		for _, lock := range []string{"uv.lock", "pylock.toml"} {
			if in, out := c.ReadFile("in/"+lock), c.ReadFile("out/"+lock); in != out {
				t.Errorf("the lock made inside is\n%s\nand the one made outside is\n%s", in, out)
			}
		}
		for project, allow := range map[string][]string{"out-in": flags("--allow-packages", "out/uv.lock"), "out-deps": oneFlag} {
			copyFiles(c, "out", project, "pyproject.toml", "uv.lock")
			inside(t, c, project, uv+"sync --locked"+importApp, imported, allow...)
		}
		copyFiles(c, "out", "pylock", "pylock.toml")
		inside(t, c, "pylock", fromPylock, imported, flags("--allow-packages", "out/pylock.toml")...)
		s.wantNeverAsked(t, "extra")
	})

	t.Run("uv with pip's settings", func(t *testing.T) {
		c, s := start(t, "PIP_INDEX_URL", secret)
		c.WriteFile("p/pyproject.toml", pyproject)
		inside(t, c, "p", uv+"sync"+importApp+"; env >env.txt", imported, oneFlag...)
		lock := c.ReadFile("p/uv.lock")
		if seen := lock + c.ReadFile("p/env.txt"); strings.Contains(seen, secret) || !strings.Contains(lock, s.url+"/simple") {
			t.Errorf("want the index without its password in %s", seen)
		}
		c.WriteFile("public/pyproject.toml", pyproject)
		c.WriteFile("public/uv.lock", strings.NewReplacer(s.url+"/simple", "https://pypi.org/simple", s.url, "https://files.pythonhosted.org").Replace(lock))
		inside(t, c, "public", uv+"sync --locked"+importApp, imported, flags("--allow-packages", "public/uv.lock")...)
	})

	t.Run("uv's resolver", func(t *testing.T) {
		c, s := start(t, "UV_DEFAULT_INDEX", "")
		compile := " | " + uv + "pip compile --no-header --no-annotate - "
		inside(t, c, "p", "echo demo-app"+compile+"--exclude-newer 2021-06-01", "demo-app==1.0\n", flags("--allow-package", "pypi:demo-app")...)
		s.mutex.Lock()
		if last := s.asked[len(s.asked)-1]; !strings.HasSuffix(last, ".metadata") {
			t.Errorf("it took %s for the metadata", last)
		}
		s.mutex.Unlock()
		wantRefused(t, run(c, "p", "echo 'demo-app[fast]==2.0'"+compile, oneFlag...), "", "pypi:demo-extra")
		inside(t, c, "p", "echo 'demo-app[fast]'"+compile, "demo-app==2.0\ndemo-extra==2.0\ndemo-leaf==2.0\ndemo-lib==1.0\n",
			flags("--allow-package", "pypi:demo-app[fast]", "--with-deps")...)
	})

	t.Run("a source archive", func(t *testing.T) {
		harness.Need(t, "/usr/lib/python3/dist-packages/pip/__init__.py")
		c, _ := start(t, "PIP_INDEX_URL", "")
		for project, install := range map[string]string{"uv": uv + "pip", "pip": "/usr/bin/python3 -m pip"} {
			inside(t, c, project, install+" install -q --target lib demo-source; cat lib/demo_source.py lib/demo_leaf.py", "version = '2.0'\nversion = '2.0'\n",
				flags("--allow-package", "pypi:demo-source", "--with-deps")...)
		}
	})

	t.Run("Poetry", func(t *testing.T) {
		c, _ := start(t, "PIP_INDEX_URL", "")
		install := "/usr/bin/python3 -m venv --without-pip .venv; " + folder + "/bin/python -m poetry install --no-root" + importApp
		c.WriteFile("p/pyproject.toml", pyproject)
		inside(t, c, "p", install, imported, oneFlag...)
		if lock := c.ReadFile("p/poetry.lock"); strings.Contains(lock, "127.0.0.1") {
			t.Errorf("the lock names a registry: %s", lock)
		}
		copyFiles(c, "p", "locked", "pyproject.toml", "poetry.lock")
		inside(t, c, "locked", install, imported, flags("--allow-packages", "p/poetry.lock")...)
	})
}

func TestATokenInTheIndexPathStaysOutside(t *testing.T) {
	t.Parallel()
	harness.Need(t, "curl")
	const token = "/x9Kq2LmP0aZ7vB4n"
	c, s := harness.User(t), pythonRegistry(t, "")
	stayLocal(t, c)
	s.files[token+"/simple/demo-app/"] = `<a href="../../demo_app-1.0.tar.gz">a</a><a href="https://me:` + secret + `@cdn.test/demo_app-2.0.tar.gz?key=` + secret + `">b</a>`
	s.files[token+"/demo_app-1.0.tar.gz"] = "archive\n"
	c.Setenv("PIP_INDEX_URL", s.url+token+"/simple")
	r := run(c, "p", "env; curl -sf https://pypi.org/simple/demo-app/ https://pypi.org/simple/demo-app/demo_app-1.0.tar.gz; curl -s https://cdn.test/other",
		"--allow-package", "pypi:demo-app")
	if strings.Contains(r.Text, token[1:]) || strings.Contains(r.Text, secret) || !strings.Contains(r.Stdout, `"https://cdn.test/demo_app-2.0.tar.gz"`) {
		t.Errorf("want links with no credentials in %v", r)
	}
	if !strings.Contains(r.Stdout, "archive\n") || strings.Join(refused(r), "") != "what your registry lacks, at cdn.test:443" {
		t.Errorf("want the archive, and a denial of the rest, in %v", r)
	}
}

func TestAPasswordInAFilesPathStaysOutside(t *testing.T) {
	t.Parallel()
	harness.Need(t, "curl")
	c, s := harness.User(t), pythonRegistry(t, secret)
	stayLocal(t, c)
	const file = "/dl/" + secret + "/demo_app-1.0.tar.gz"
	s.files["/simple/demo-app/"], s.files[file] = `<a href="`+file+`">a</a>`, "archive\n"
	c.Setenv("PIP_INDEX_URL", strings.Replace(s.url, "//", "//me:"+secret+"@", 1)+"/simple")
	r := run(c, "p", "curl -sf https://pypi.org/simple/demo-app/ https://pypi.org/simple/demo-app/demo_app-1.0.tar.gz", "--allow-package", "pypi:demo-app")
	if strings.Contains(r.Text, secret) || !strings.Contains(r.Stdout, "archive\n") {
		t.Errorf("want the archive, and a link with no password, in %v", r)
	}
}

func TestALaterIndexServesNoNamesake(t *testing.T) {
	t.Parallel()
	harness.Need(t, "curl")
	c, private, public := harness.User(t), serve(t, "", http.NotFoundHandler()), pythonRegistry(t, "")
	stayLocal(t, c)
	private.files["/simple/demo-app/"], private.files["/demo_app-0.1.tar.gz"] = `<a href="/demo_app-0.1.tar.gz">a</a>`, "ours"
	c.Setenv("UV_INDEX", private.url+"/simple")
	c.Setenv("UV_DEFAULT_INDEX", public.url+"/simple")
	script := "for path in demo-app/ demo-app/demo_app-2.0-py3-none-any.whl demo-app/demo_app-0.1.tar.gz demo-lib/; do " +
		`curl -s -o /dev/null -w '%{http_code} ' "$UV_DEFAULT_INDEX/$path"; done`
	inside(t, c, "p", script, "404 404 200 200 ", "--allow-package", "pypi:demo-app", "--allow-package", "pypi:demo-lib")
	public.wantNeverAsked(t, "app")
}
