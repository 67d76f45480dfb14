package packages

import (
	"net/http"
	"strings"
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

const (
	manifest   = `{"name": "p", "version": "1.0.0", "license": "MIT", "dependencies": {"app": "^2.0.0"}}`
	requireApp = ` -p 'require("app")'`
	appTree    = "app@2.0.0 @demo/lib@1.0.0 leaf@2.0.0\n"
)

func TestNodeClients(t *testing.T) {
	t.Parallel()
	folder := nodeClients(t)
	modules := folder + "/node_modules/"
	yarn4 := "node " + modules + "yarn4/bin/yarn.js"
	for name, client := range map[string]struct{ install, frozen, lock, node string }{
		"npm":    {"npm install", "npm ci", "package-lock.json", "node"},
		"pnpm10": {"node " + modules + "pnpm10/bin/pnpm.cjs install", "--frozen-lockfile", "pnpm-lock.yaml", "node"},
		"pnpm12": {modules + "@pnpm/exe.linux-*/pnpm install", "--frozen-lockfile", "pnpm-lock.yaml", "node"},
		"yarn1":  {"node " + modules + "yarn1/bin/yarn.js install --non-interactive", "--frozen-lockfile", "yarn.lock", "node"},
		"yarn4":  {yarn4 + " install", "--immutable", "yarn.lock", "node -r ./.pnp.cjs"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, s := harness.User(t), npmRegistry(t, "")
			stayLocal(t, c)
			for _, variable := range []string{"npm_config_registry", "pnpm_config_registry", "YARN_NPM_REGISTRY_SERVER"} {
				c.Setenv(variable, s.url+"/repo")
			}
			c.Setenv("YARN_UNSAFE_HTTP_WHITELIST", "127.0.0.1")
			if strings.HasPrefix(client.frozen, "--") {
				client.frozen = client.install + " " + client.frozen
			}
			check := " >&2; " + client.node + requireApp

			c.WriteFile("in/package.json", manifest)
			inside(t, c, "in", client.install+check, appTree, "--ro", folder, "--allow-package", "npm:app", "--with-deps")
			if lock := c.ReadFile("in/" + client.lock); strings.Contains(lock, ":881") {
				t.Errorf("the lock names the mirror: %s", lock)
			}
			copyFiles(c, "in", "in-out", "package.json", client.lock)
			outside(c, "in-out", client.frozen+check, appTree)

			c.WriteFile("out/package.json", manifest)
			outside(c, "out", client.install+check, appTree)
			copyFiles(c, "out", "out-in", "package.json", client.lock)
			inside(t, c, "out-in", client.frozen+check, appTree, "--ro", folder, "--allow-packages", "out/"+client.lock)

			if name == "yarn1" { // as most of its locks are
				c.WriteFile("public/package.json", manifest)
				lock := c.WriteFile("public/yarn.lock", strings.ReplaceAll(c.ReadFile("out/yarn.lock"), s.url+"/repo", "https://registry.yarnpkg.com"))
				inside(t, c, "public", client.frozen+check, appTree, "--ro", folder, "--allow-packages", lock)
			}
			s.wantNeverAsked(t, "extra")
		})
	}
}

func TestNPMDependencyOnAURL(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	harness.Need(t, "npm", "curl")
	c, s, elsewhere := harness.User(t), npmRegistry(t, ""), serve(t, "", http.NotFoundHandler())
	stayLocal(t, c)
	c.Setenv("npm_config_registry", s.url+"/repo")
	elsewhere.files["/extra.tgz"] = tarOf("package/package.json", `{"name": "extra", "version": "1.0.0"}`, "package/index.js", "module.exports = 'from a URL'")
	c.WriteFile("p/package.json", `{"dependencies": {"app": "2", "extra": "`+elsewhere.url+`/extra.tgz"}}`)
	outside(c, "p", "npm install --package-lock-only >&2", "")
	// A registry that only the lock names.
	lock := c.WriteFile("p/package-lock.json", strings.ReplaceAll(c.ReadFile("p/package-lock.json"), s.url, "https://theirs.test"))

	r := run(c, "p", `npm ci >&2; node -p 'require("extra")'; node`+requireApp+`; curl -sf ${npm_config_registry}extra`,
		"--allow-packages", lock, "--allow-host", strings.TrimPrefix(elsewhere.url, "http://"))
	wantRefused(t, r, "from a URL\n"+appTree, "npm:extra")
}

// statuses prints the status of each path of the npm mirror.
func statuses(paths ...string) string {
	return "for path in " + strings.Join(paths, " ") + `; do curl -s -o /dev/null -w '%{http_code} ' "$npm_config_registry$path"; done`
}

func TestWhatDependenciesAllow(t *testing.T) {
	harness.Need(t, "curl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		s := npmRegistry(t, "")
		stayLocal(t, c)
		c.Setenv("npm_config_registry", s.url+"/repo")

		// The deepest is asked for first, and no index is.
		r := run(c, "p", statuses("leaf/-/leaf-2.0.0.tgz", "old/-/old-1.0.0.tgz", "peer/-/peer-1.0.0.tgz", "optional", "app/2.0.0", "@demo%2flib/latest",
			"leaf/-/leaf-1.0.0.tgz", "@demo/lib/-/lib-2.0.0.tgz", "extra", "alias"), "--allow-package", "npm:app", "--with-deps")
		wantRefused(t, r, "200 200 200 200 200 200 403 403 403 403 ", "npm:@demo/lib@2.0.0", "npm:alias", "npm:extra", "npm:leaf@1.0.0")

		r = run(c, "p", statuses("leaf", "old", "app/1.0.0"), "--allow-package", "npm:app@2.0.0", "--with-deps")
		wantRefused(t, r, "200 403 403 ", "npm:app@1.0.0", "npm:old")

		r = run(c, "p", statuses("@demo/lib", "leaf", "@demos/lib"), "--allow-package", "npm:@demo/*")
		wantRefused(t, r, "200 403 403 ", "npm:@demos/lib", "npm:leaf")
		s.wantNeverAsked(t, "extra", "alias", "demos")
		inside(t, c, "p", statuses("@demo/lib", "leaf"), "200 200 ", "--allow-package", "npm:@demo/*", "--with-deps")

		c.Jail("--with-deps", "true").Run().WantRefusal("--with-deps needs an --allow-package")
		c.Jail("--with-deps", "--allow-packages", c.WriteFile("r.txt", "a\n"), "true").Run().WantRefusal("--with-deps needs an --allow-package")
		c.Jail("--plan", "--with-deps", "--allow-package", "pypi:A[b]", "true").Run().WantStdout("the mirror serves pypi:a[b] with its dependencies")
	})
}

func TestNPMNoProxy(t *testing.T) {
	t.Parallel()
	harness.Need(t, "curl")
	c, s, proxy := harness.User(t), npmRegistry(t, ""), serve(t, "", http.NotFoundHandler())
	c.Setenv("npm_config_registry", s.url+"/repo")
	c.Setenv("npm_config_proxy", proxy.url)
	inside(t, c, "p", statuses("app"), "404 ", "--allow-package", "npm:app")
	c.Setenv("npm_config_noproxy", "a.test,127.0.0.1")
	inside(t, c, "p", statuses("app"), "200 ", "--allow-package", "npm:app")
}

func TestASessionGainsDependencies(t *testing.T) {
	harness.Need(t, "curl")
	harness.Each(t, func(t *testing.T, c *harness.Caller) {
		stayLocal(t, c)
		c.Setenv("npm_config_registry", npmRegistry(t, "").url+"/repo")
		id := strings.TrimSpace(c.Ctl("session", "start").Run().WantCode(0).Stdout)
		defer func() { c.Ctl("session", "stop", id).Run().WantCode(0) }()
		ask := statuses("old", "leaf") + "; curl -s -o /dev/null -w '%{http_code}' https://registry.yarnpkg.com/leaf/-/leaf-2.0.0.tgz"
		c.Ctl("session", "allow", id, "--allow-package", "npm:old").Run().WantCode(0)
		wantRefused(t, c.JSON("--session", id, "sh", "-c", ask), "200 403 403", "npm:leaf", "npm:leaf@2.0.0")
		c.Ctl("session", "allow", id, "--allow-package", "npm:app", "--with-deps").Run().WantCode(0)
		wantRefused(t, c.JSON("--session", id, "sh", "-c", ask), "200 200 200")
	})
}
