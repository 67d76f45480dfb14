package mounts

import (
	"path"
	"testing"
)

func TestSecretsAreMasked(t *testing.T) {
	const certificate, key = "-----BEGIN CERTIFICATE-----\n", "-----BEGIN PRIVATE KEY-----\n"
	testPlans(t, []planCase{
		{name: "nearest the top first", files: files("p/a/id_rsa", "p/.ssh/key", "p/.env", "p/main.go"), flags: "--ro=p:/p", mounts: "ro /p, mask /p/.env, mask /p/.ssh, mask /p/a/id_rsa"},
		{name: "with their ancestors pinned", files: files("p/a/b/.env"), flags: "--rw=p:/p", mounts: "rw /p, pin /p/a, pin /p/a/b, mask /p/a/b/.env"},
		{name: "in every share", files: files("p/a/.env"), flags: "--ro=p:/p --cow=p/a:/q", mounts: "ro /p, cow /q, mask /p/a/.env, mask /q/.env"},
		{name: "unless allowed", files: files("p/.env"), flags: "--rw=p:/p --allow-secrets", mounts: "rw /p"},
		{name: "unless shared by name", files: files("p/.env"), flags: "--ro=p:/p --ro=p/.env:/q", mounts: "ro /p, ro /q, mask /p/.env"},
		{name: "among harmless files", files: files("p/.docker/config.json", "p/.docker/other"), flags: "--ro=p:/p", mounts: "ro /p, mask /p/.docker/config.json"},
		{name: "not among dependencies", files: files("p/node_modules/x/.env"), flags: "--ro=p:/p", mounts: "ro /p"},
		{name: "keys but not certificates", files: files("p/a.pem = "+certificate, "p/b.pem = "+certificate+key, "p/c.pem"), flags: "--ro=p:/p", mounts: "ro /p, mask /p/b.pem, mask /p/c.pem"},
		{name: "behind a symlink", files: files("p/.env -> real", "p/real"), flags: "--rw=p:/p", mounts: "rw /p, pin /p/.env, mask /p/real"},
		{name: "not a template behind a symlink", files: files("p/.env -> .env.example", "p/.env.example"), flags: "--ro=p:/p", mounts: "ro /p"},
		{name: "not the share behind a symlink", files: files("p/.env -> ."), flags: "--ro=p:/p", mounts: "ro /p"},
		{name: "beside a venv", files: files("p/.env/pyvenv.cfg", "p/.env/bin/", "p/.env/prod"), flags: "--ro=p:/p", mounts: "ro /p, mask /p/.env/prod"},
		{
			name: "after their symlink has gone", files: files("p/.env -> real", "p/real"), earlier: "--rw=p", planted: files("p/.env -> absent"),
			flags: "--ro=p:/p", mounts: "ro /p, mask /p/real",
		},
		{
			name: "after a program has faked a venv", files: files("p/.env/bin"), earlier: "--rw=p", planted: files("p/.env/pyvenv.cfg"),
			flags: "--ro=p:/p", mounts: "ro /p, mask /p/.env",
		},
	})
}

func TestGitLoginsAreFiltered(t *testing.T) {
	const login = "https://me:canary@example.invalid/r"
	h := newHost(t,
		"p/.git/config = [include]\npath = ../more\n[credential]\nhelper = store --file store\n",
		"p/more = [remote \"o\"]\nurl = "+login+"\n", "p/store", "p/.git/logs/HEAD = pull "+login+"\n", "p/.git/FETCH_HEAD = clean\n")
	e := h.plan("--rw=p:/p")
	h.expect("mounts", h.mounts(e), "rw /p, pin /p/.git, lock /p/.git/config, mask /p/store, mask /p/.git/config, mask /p/more, pin /p/.git/logs, rw-mask /p/.git/logs/HEAD")
	for place, want := range map[string]string{
		"/p/more":           "[remote \"o\"]\nurl = \"https://example.invalid/r\"\n",
		"/p/.git/logs/HEAD": "pull https://example.invalid/r\n",
	} {
		if got := e.MountAt(place).Text; got != want {
			t.Errorf("%s shows %q, want %q", place, got, want)
		}
	}
}

func TestHide(t *testing.T) {
	tree := files("p/a/x.db", "p/a/b/y.db", "p/z.db", "p/link -> a/b")
	testPlans(t, []planCase{
		{name: "a host path", files: tree, flags: "--ro=p:/p --hide=$T/p/a", mounts: "ro /p, mask /p/a"},
		{name: "a path inside", files: tree, flags: "--ro=p:/p --hide=/p/a", mounts: "ro /p, mask /p/a"},
		{name: "from a share's top", files: tree, flags: "--rw=p:/p --hide=a/x.db --allow-secrets", mounts: "rw /p, pin /p/a, mask /p/a/x.db"},
		{name: "a share beneath it", files: tree, flags: "--ro=p/a/b:/q --hide=p/a", mounts: "ro /q, mask /q"},
		{name: "through a symlink", files: tree, flags: "--rw=p:/p --hide=link", mounts: "rw /p, pin /p/link, pin /p/a, mask /p/a/b"},
		{name: "a glob", files: tree, flags: "--ro=p:/p --hide=*.db", mounts: "ro /p, mask /p/z.db"},
		{name: "a glob at any depth", files: tree, flags: "--ro=p:/p --hide=/p/**/*.db", mounts: "ro /p, mask /p/a/b/y.db, mask /p/a/x.db, mask /p/z.db"},
		{name: "a file named like the glob", files: append(tree, "p/*.db"), flags: "--ro=p:/p --hide=*.db", mounts: "ro /p, mask /p/*.db, mask /p/z.db"},
		{
			name: "a symlink's former target", files: tree, earlier: "--rw=p --hide=link", planted: files("p/link -> z.db"),
			flags: "--ro=p:/p --hide=link", mounts: "ro /p, mask /p/a/b, mask /p/z.db",
		},
		{name: "no match", files: tree, flags: "--ro=p --hide=*.txt", refusal: "--hide *.txt: there is no such file"},
		{name: "an input", files: tree, flags: "--in=p/a/b --hide=p/a", refusal: "contradicts an --in"},
	})
}

func TestMatchesName(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"a", "a", true}, {"a", "ab", false}, {"*", ".a", true}, {"a*", "a", true}, {"*a", "ab", false},
		{"a*a", "a", false}, {"a*b*c", "abbc", true}, {"a*b*c", "acc", false}, {"a**b", "ab", true},
		{"a?", "ab", false}, {"a?*", "a?b", true}, {"[a]*", "a", false}, {"[*", "[a", true}, {`\*`, `\a`, true},
		{"*\xff", "a\xff", true}, {"*\xa9", "é", true},
	} {
		if got := matchesName(c.pattern, c.name); got != c.want {
			t.Errorf("%q against %q: got %v", c.pattern, c.name, got)
		}
	}
}

func TestSecretNames(t *testing.T) {
	for want, names := range map[bool][]string{
		true: {
			".env", ".env.production", ".envrc", "prod.env", ".npmrc", ".aws", "id_ed25519_work", "ssh_host_rsa_key", "TLS.KEY", "a.pem.bak",
			"release.jks", "secrets.yaml", "credentials.toml", "client_secret_1.json", "terraform.tfstate.backup", ".dev.vars.staging", "kubeconfig",
		},
		false: {
			".env.example", "sample.env", ".env.d.ts", "id_rsa.pub", "truststore.jks", "debug.keystore", "secrets.py", "templates/secrets.yaml",
			"service-account.example.json", "package.json", "main.go",
		},
	} {
		for _, name := range names {
			if got := hasSecretName(path.Join("/p", name)); got != want {
				t.Errorf("%s: got %v", name, got)
			}
		}
	}
}
