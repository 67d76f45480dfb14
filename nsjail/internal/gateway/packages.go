package gateway

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/netrule"
	"github.com/jail/jail/nsjail/internal/plan"
)

// planPackages has jailctl read the lists, and points each client at the mirror.
func planPackages(b *plan.Builder, request Request, programs helper.Programs) (packages []string, err error) {
	flag, args := "--allow-package", []string{}
	for _, name := range request.AllowPackages {
		args = append(args, flag, name)
	}
	for _, file := range request.PackageFiles {
		flag = "--allow-packages"
		if file == "-" || file == "/dev/stdin" {
			return nil, errors.New("--allow-packages cannot read standard input, which is the program's; name a file")
		}
		args = append(args, flag, file)
	}
	if len(args) == 0 {
		return nil, nil
	}
	list, err := programs.Ask(flag, nil, "gateway", args...)
	if err != nil {
		return nil, err
	}
	packages = strings.Fields(string(list))
	if len(packages) == 0 {
		b.Warn("--allow-packages found no package from a registry in " + strings.Join(request.PackageFiles, " or ") + ", so none can be installed")
		return nil, nil
	}

	mirror := fmt.Sprint("http://127.0.0.1:", netrule.MirrorPort)
	b.SuggestEnv("PIP_INDEX_URL", mirror+netrule.PyPIPath)
	b.SuggestEnv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
	b.SuggestEnv("npm_config_registry", mirror+"/")
	b.SuggestEnv("npm_config_replace_registry_host", "always") // for the URLs in a lock file
	b.SuggestEnv("npm_config_audit", "false")
	b.SuggestEnv("npm_config_update_notifier", "false")
	b.SuggestEnv("GOPROXY", mirror+netrule.GoPath)
	b.SuggestEnv("GOSUMDB", "off") // a lookup there could carry any text out
	b.Note("go checks modules against go.sum, but not against the checksum database")
	return packages, nil
}
