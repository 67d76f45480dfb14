package packages

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb"
	"golang.org/x/mod/sumdb/dirhash"
	"golang.org/x/mod/sumdb/note"

	"github.com/jail/jail/integration/internal/harness"
)

const toolchain = "v0.0.1-go1.999.0.linux-" + runtime.GOARCH

// goRegistry is a proxy with a checksum database, whose key it returns.
// app needs lib, which needs leaf. The database has another hash for forged.
func goRegistry(t *testing.T) (s *registry, key string) {
	signer, key, err := note.GenerateKey(rand.Reader, "sum.test")
	if err != nil {
		t.Fatal(err)
	}
	sums := map[string]string{}
	database := sumdb.NewTestServer(signer, func(name, version string) ([]byte, error) {
		if sum, ok := sums[name]; ok {
			return []byte(sum), nil
		}
		return fmt.Appendf(nil, "%s %s h1:AAAA\n%[1]s %[2]s/go.mod h1:AAAA\n", name, version), nil
	})
	for i := range 600 { // so that there are full tiles
		if _, err := database.Lookup(t.Context(), module.Version{Path: fmt.Sprint("filler.test/m", i), Version: "v1.0.0"}); err != nil {
			t.Fatal(err)
		}
	}
	s = serve(t, "", http.StripPrefix("/sumdb/sum.test", sumdb.NewServer(database)))
	s.files["/sumdb/sum.test/supported"] = ""

	hash := func(pairs ...string) string {
		var names []string
		files := map[string]string{}
		for ; len(pairs) > 0; pairs = pairs[2:] {
			names, files[pairs[0]] = append(names, pairs[0]), pairs[1]
		}
		sum, _ := dirhash.Hash1(names, func(name string) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(files[name])), nil })
		return sum
	}
	publish := func(name, version, mod string, pairs ...string) {
		for i := 0; i < len(pairs); i += 2 {
			pairs[i] = name + "@" + version + "/" + pairs[i]
		}
		at := "/" + name + "/@v/"
		s.files[at+"list"], s.files[at+version+".info"] = version+"\n", jsonOf(object{"Version": version})
		s.files[at+version+".mod"], s.files[at+version+".zip"] = mod, zipOf(pairs...)
		sums[name] = fmt.Sprintf("%s %s %s\n%[1]s %[2]s/go.mod %[4]s\n", name, version, hash(pairs...), hash("go.mod", mod))
	}
	for name, need := range map[string]string{"app": "lib", "lib": "leaf", "leaf": "", "extra": "", "forged": ""} {
		mod, source := "module mods.test/"+name+"\n\ngo 1.16\n", "package "+name+"\n"
		if need != "" {
			mod, source = mod+"require mods.test/"+need+" v1.0.0\n", source+`import _ "mods.test/`+need+`"`+"\n"
		}
		publish("mods.test/"+name, "v1.0.0", mod, "go.mod", mod, "a.go", source)
	}
	delete(sums, "mods.test/forged")
	publish("golang.org/toolchain", toolchain, "module golang.org/toolchain\n", "bin/go", "#!/bin/sh\necho downloaded\n", "bin/gofmt", "", "pkg/tool/x", "", "lib/x", "")
	return s, key
}

func TestGo(t *testing.T) {
	t.Parallel()
	harness.Long(t)
	harness.Need(t, "curl")
	out, err := exec.Command("go", "env", "GOROOT").Output()
	c, root := harness.Self(t), strings.TrimSpace(string(out))
	if err != nil || c.Jail("--ro", root+":/go", "/go/bin/go", "version").Run().Code != 0 {
		harness.Skip(t, "there is no go command that a sandbox can run: %v", err)
	}
	s, key := goRegistry(t)
	stayLocal(t, c)
	c.Setenv("GOPROXY", s.url)
	c.Setenv("GOSUMDB", key)
	c.WriteFile("p/go.mod", "module p\n\ngo 1.21\n")
	copyFiles(c, "p", "q", "go.mod")
	allow := func(name string, more ...string) []string {
		return append(more, "--ro", root+":/go", "--env", "PATH=/go/bin:/usr/bin:/bin", "--allow-package", "go:"+name)
	}

	inside(t, c, "p", "go get mods.test/app; go list -m all", "p\nmods.test/app v1.0.0\nmods.test/leaf v1.0.0\nmods.test/lib v1.0.0\n", allow("mods.test/app", "--with-deps")...)
	inside(t, c, "p", "GOTOOLCHAIN=go1.999.0 go version", "downloaded\n", allow("golang.org/toolchain@"+toolchain)...)
	if r := run(c, "q", "go get mods.test/forged", allow("mods.test/forged")...); r.ExitCode == 0 || !strings.Contains(r.Stderr, "checksum mismatch") {
		t.Errorf("a forged module gave %v", r)
	}

	r := run(c, "p", `status() { curl -s -o /dev/null -w '%{http_code}\n' "${GOPROXY}sumdb/$1"; }
		for path in other.test/supported sum.test/lookup/mods.test/extra@v1.0.0 sum.test/lookup/mods.test/app@v1.0.0-note sum.test/tile/8/0/x123/456 sum.test/tile/8/data/000; do status $path; done
		for width in $(seq 30); do status sum.test/tile/8/0/001.p/$width; done | uniq -c | xargs`, allow("mods.test/app")...)
	wantRefused(t, r, "404\n403\n404\n404\n404\n16 200 14 404\n", "a tile of the checksum database that no lookup needs", "go:mods.test/extra@v1.0.0")
	s.wantNeverAsked(t, "extra", "other.test", "app@v1.0.0-note", "x123", "data")

	c.Setenv("GONOSUMDB", "mods.test/forged")
	inside(t, c, "q", "go get mods.test/forged; go list -m mods.test/forged", "mods.test/forged v1.0.0\n", allow("mods.test/*")...)
}
