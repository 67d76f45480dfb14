package cache

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/seccomp/textfile"
)

// A toolFolder is a folder in which a tool keeps its cache.
type toolFolder struct {
	name string
	// find returns the caller's own. It reads only the caller's variables and settings: the project's may be a program's work.
	find func() string
	// env points the tool at the sandbox's, for which {} stands.
	env []string
	// samePath puts the sandbox's at the path of the caller's, since the tool records that path in what it caches or builds.
	samePath bool
	// shared, if set, is the only name in the caller's folder that the sandbox gets, since the rest is
	// settings and credentials. private is another name there that is cached, and starts empty.
	shared, private string
	// leftOut are paths in the caller's folder that may hold a login: logs, clones with their URLs, and requests' headers.
	leftOut []string
}

var tools = map[string][]toolFolder{
	"go": {
		{name: "go-build", find: goBuildCache, env: []string{"GOCACHE={}"}},
		{name: "go-mod", find: goModuleCache, env: []string{"GOMODCACHE={}"}, samePath: true, leftOut: []string{"cache/vcs"}},
	},
	"npm": {{name: "npm", find: npmCache, env: []string{"npm_config_cache={}", "npm_config_logs_dir=/tmp/npm-logs"}, leftOut: []string{"_logs"}}},
	"pip": {{name: "pip", find: pipCache, env: []string{"PIP_CACHE_DIR={}"}, leftOut: []string{"http", "http-v2"}}},
	// A hard link cannot leave the cache's mount, and uv warns when it finds that out.
	"uv":    {{name: "uv", find: uvCache, env: []string{"UV_CACHE_DIR={}", "UV_LINK_MODE=copy"}, samePath: true, leftOut: []string{"git-v0"}}},
	"cargo": {{name: "cargo", find: cargoHome, env: []string{"CARGO_HOME={}"}, samePath: true, shared: "registry", private: "git"}},
	// Maven notes which repository each file came from, and ignores those from one that only settings.xml names.
	"maven": {{name: "maven", find: mavenRepository, env: []string{"MAVEN_OPTS=-Dmaven.repo.local={} -Daether.enhancedLocalRepository.trackingFilename=_jail.repositories"}}},
}

// settingsNames are left out of any of the caller's caches, as are the names of credentials.
var settingsNames = []string{"settings.xml", "settings-security.xml", "config", "config.toml", "config.json", "credentials", "uv.toml", "npmrc"}

func inHome(name string) string {
	if home := os.Getenv("HOME"); home != "" {
		return path.Join(home, name)
	}
	return ""
}

func inCacheHome(name string) string {
	return path.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), inHome(".cache")), name)
}

func inConfigHome(name string) string {
	return path.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), inHome(".config")), name)
}

func readSettings(file string) string {
	if !path.IsAbs(file) {
		return ""
	}
	text, _ := textfile.DecodeConfig([]byte(new(hostfs.Inspector).ReadSmall(file)))
	return string(text)
}

// setting returns the path that a file of KEY=VALUE lines gives a key, or "".
func setting(file, key string) (value string) {
	for line := range strings.Lines(readSettings(file)) {
		if name, rest, _ := strings.Cut(line, "="); strings.TrimSpace(name) == key {
			value = strings.Trim(rest, " \t\r\n\"'")
		}
	}
	if rest, found := strings.CutPrefix(value, "~/"); found {
		return inHome(rest)
	}
	return value
}

// goEnv is what go env would say, but for defaults.
func goEnv(name string) string {
	return cmp.Or(os.Getenv(name), setting(cmp.Or(os.Getenv("GOENV"), inConfigHome("go/env")), name))
}

func goBuildCache() string { return cmp.Or(goEnv("GOCACHE"), inCacheHome("go-build")) }

func goModuleCache() string {
	first, _, _ := strings.Cut(goEnv("GOPATH"), string(filepath.ListSeparator))
	return cmp.Or(goEnv("GOMODCACHE"), path.Join(cmp.Or(first, inHome("go")), "pkg/mod"))
}

func npmCache() string {
	npmEnv := func(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToUpper(name))) }
	return cmp.Or(npmEnv("npm_config_cache"), setting(cmp.Or(npmEnv("npm_config_userconfig"), inHome(".npmrc")), "cache"), inHome(".npm"))
}

func pipCache() string {
	return cmp.Or(os.Getenv("PIP_CACHE_DIR"), setting(inConfigHome("pip/pip.conf"), "cache-dir"), inCacheHome("pip"))
}

func uvCache() string {
	return cmp.Or(os.Getenv("UV_CACHE_DIR"), setting(inConfigHome("uv/uv.toml"), "cache-dir"), inCacheHome("uv"))
}

func cargoHome() string { return cmp.Or(os.Getenv("CARGO_HOME"), inHome(".cargo")) }

// mavenRepository does without an XML parser, which jail would load for every run.
func mavenRepository() string {
	for text := range strings.SplitSeq("-->"+readSettings(inHome(".m2/settings.xml")), "<!--") {
		_, text, _ = strings.Cut(text, "-->")
		if _, rest, found := strings.Cut(text, "<localRepository>"); found {
			value, _, _ := strings.Cut(rest, "<")
			return strings.ReplaceAll(strings.TrimSpace(value), "${user.home}", os.Getenv("HOME"))
		}
	}
	return inHome(".m2/repository")
}
