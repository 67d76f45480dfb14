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
		if flag = "--allow-packages"; file == "-" || file == "/dev/stdin" {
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
	for _, variable := range [][2]string{
		{"PIP_INDEX_URL", mirror + netrule.PyPIPath},
		{"PIP_DISABLE_PIP_VERSION_CHECK", "1"},
		{"npm_config_registry", mirror + "/"},
		{"npm_config_replace_registry_host", "always"}, // for the URLs in a lock file
		{"npm_config_audit", "false"},
		{"npm_config_update_notifier", "false"},
		{"GOPROXY", mirror + netrule.GoPath},
		// A lookup there could carry any text out. go.sum is still checked.
		{"GOSUMDB", "off"},
	} {
		b.SuggestEnv(variable[0], variable[1])
	}
	b.Note("go checks modules against go.sum, but not against the checksum database")
	return packages, nil
}
