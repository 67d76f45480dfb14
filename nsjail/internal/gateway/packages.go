package gateway

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/plan"
)

// planPackages has jailctl read the lists and the caller's settings, and points each client at the mirror.
// origins are the registries that the mirror stands in for, each HOST:PORT.
func planPackages(b *plan.Builder, request Request, programs helper.Programs) (packages, origins []string, err error) {
	if request.WithDeps && len(request.AllowPackages) == 0 {
		return nil, nil, errors.New("--with-deps needs an --allow-package, whose dependencies it allows; a lock file for --allow-packages lists its own")
	}
	flag, args := "--allow-package", []string{}
	for _, name := range request.AllowPackages {
		args = append(args, flag, name)
	}
	for _, file := range request.PackageFiles {
		flag = "--allow-packages"
		if file == "-" || file == "/dev/stdin" {
			return nil, nil, errors.New("--allow-packages cannot read standard input, which is the program's; name a file")
		}
		args = append(args, flag, file)
	}
	if len(args) == 0 {
		return nil, nil, nil
	} else if request.WithDeps {
		args = append(args, "--with-deps", "true")
	}
	answer, err := programs.Ask(flag, nil, "gateway", args...)
	if err != nil {
		return nil, nil, err
	}
	var env []string
	for line := range strings.Lines(string(answer)) {
		switch what, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); what {
		case "package":
			packages = append(packages, value)
		case "origin":
			origins = append(origins, value)
		case "env":
			env = append(env, value)
		}
	}
	if len(packages) == 0 {
		b.Warn("--allow-packages found no package from a registry in " + strings.Join(request.PackageFiles, " or ") + ", so none can be installed")
		return nil, nil, nil
	}
	pointAtMirror(b)
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		b.SuggestEnv(name, value)
	}
	return packages, origins, nil
}

// pointAtMirror is for the clients whose lock files do not name their registry. The rest use its own URL.
func pointAtMirror(b *plan.Builder) {
	mirror := fmt.Sprint("http://127.0.0.1:", netrule.MirrorPort)
	b.SuggestEnv("PIP_INDEX_URL", mirror+netrule.PyPIPath)
	b.SuggestEnv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
	b.SuggestEnv("npm_config_registry", mirror+"/") // also for Yarn 1, and pnpm before 11
	b.SuggestEnv("npm_config_audit", "false")
	b.SuggestEnv("npm_config_update_notifier", "false")
	b.SuggestEnv("pnpm_config_registry", mirror+"/")
	b.SuggestEnv("pnpm_config_update_notifier", "false")
	b.SuggestEnv("YARN_NPM_REGISTRY_SERVER", mirror)
	b.SuggestEnv("YARN_UNSAFE_HTTP_WHITELIST", "127.0.0.1")
	b.SuggestEnv("YARN_ENABLE_TELEMETRY", "0")
	b.SuggestEnv("GOPROXY", mirror+netrule.GoPath)
}
