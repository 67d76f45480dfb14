package nsjail

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jail/jail/nsjail/internal/netrule"
)

// resolvePackages has jailctl read the lists, and points each client at the mirror.
func (s *spec) resolvePackages(n *network) error {
	flag, args := "--allow-package", []string{}
	for _, name := range s.policy.AllowPackages {
		args = append(args, flag, name)
	}
	for _, file := range s.policy.PackageFiles {
		if flag = "--allow-packages"; file == "-" || file == "/dev/stdin" {
			return errors.New("--allow-packages cannot read standard input, which is the program's; name a file")
		}
		args = append(args, flag, file)
	}
	if len(args) == 0 {
		return nil
	}
	list, err := s.cmd.askHelper(flag, nil, "gateway", args...)
	if err != nil {
		return err
	}
	if n.packages = strings.Fields(string(list)); len(n.packages) == 0 {
		s.warn("--allow-packages found no package from a registry in " + strings.Join(s.policy.PackageFiles, " or ") + ", so none can be installed")
		return nil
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
		s.suggestEnv(variable[0], variable[1])
	}
	s.notes = append(s.notes, "go checks modules against go.sum, but not against the checksum database")
	return nil
}
