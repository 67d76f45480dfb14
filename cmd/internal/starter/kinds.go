package starter

import (
	"encoding/json"
	"go/version"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
)

func (p *project) addGo() {
	p.addTools("go")
	p.add("cache", "go")
	p.addLocks("go.sum", "go.work.sum")
	manifest := p.read("go.work", maxManifestBytes)
	if work, err := modfile.ParseWork("go.work", []byte(manifest), nil); err == nil {
		for _, use := range work.Use[:min(len(work.Use), maxFiles)] {
			if name := path.Join(use.Path, "go.sum"); name != "go.sum" {
				p.addLocks(name)
			}
		}
	}
	if manifest == "" {
		manifest = p.read("go.mod", maxManifestBytes)
	}
	if wanted, installed := wantedGo(manifest), installedGo(); installed != "" && version.Compare(wanted, installed) > 0 {
		p.addPackage("go", "golang.org/toolchain@v0.0.1-"+wanted+".linux-"+runtime.GOARCH)
	}
}

// wantedGo returns the release that go would switch to for a go.mod or go.work; see https://go.dev/doc/toolchain.
func wantedGo(manifest string) (wanted string) {
	for line := range strings.Lines(manifest) {
		if words := strings.Fields(line); len(words) >= 2 && (words[0] == "go" || words[0] == "toolchain") {
			if release := "go" + strings.TrimPrefix(words[1], "go"); version.Compare(release, wanted) > 0 {
				wanted = release
			}
		}
	}
	if wanted != "" && wanted == version.Lang(wanted) {
		wanted += ".0"
	}
	return wanted
}

// installedGo reads a file, since go version would obey the project, and fetch and run what it asks for.
func installedGo() string {
	program, _ := exec.LookPath("go")
	program, _ = filepath.EvalSymlinks(program)
	if !path.IsAbs(program) {
		return ""
	}
	text, _ := os.ReadFile(path.Join(program, "../../VERSION"))
	release, _, _ := strings.Cut(string(text), "\n")
	return release
}

func (p *project) addNode() {
	var manifest struct {
		PackageManager                                                        string
		Dependencies, DevDependencies, OptionalDependencies, PeerDependencies map[string]string
	}
	if err := json.Unmarshal([]byte(p.read("package.json", maxManifestBytes)), &manifest); err != nil {
		p.note("package.json is not understood: %.300v", err)
	}
	p.addTools("node", "npm")
	p.add("cache", "npm")
	if p.has("pnpm-lock.yaml") || strings.HasPrefix(manifest.PackageManager, "pnpm@") {
		p.addTools("pnpm")
	}
	if p.has("yarn.lock") || strings.HasPrefix(manifest.PackageManager, "yarn@") {
		p.addTools("yarn")
		p.add("cache", "yarn:~/.cache/yarn", "yarn-berry:~/.yarn/berry")
	}
	// Corepack, and pnpm itself, fetch the release that the project names.
	switch release, _, _ := strings.Cut(manifest.PackageManager, "+"); {
	case strings.HasPrefix(release, "pnpm@"), strings.HasPrefix(release, "yarn@1."):
		p.addPackage("npm", release)
	}
	if p.addLocks("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock") {
		return
	}
	for _, group := range []map[string]string{manifest.Dependencies, manifest.DevDependencies, manifest.OptionalDependencies, manifest.PeerDependencies} {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			// Anything else is an alias, a folder, a workspace or a repository, and a package of that name may be a stranger's.
			if !strings.ContainsAny(group[name], ":/") {
				p.addPackage("npm", name)
			}
		}
	}
}

// The mirror serves no crates and no Maven artifacts, so these two get their registries' hosts for downloads.

func (p *project) addRust() {
	p.addTools("cargo")
	p.addInstalled("rustc")
	p.add("cache", "cargo")
	p.add("allow-host", "index.crates.io", "static.crates.io")
}

func (p *project) addMaven() {
	p.addTools("java")
	if p.has("mvnw") {
		p.addInstalled("mvn")
		p.add("cache", "mvnw:~/.m2/wrapper")
	} else {
		p.addTools("mvn")
	}
	p.add("cache", "maven")
	p.add("allow-host", "repo.maven.apache.org")
}
