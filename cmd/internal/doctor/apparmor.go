package doctor

import (
	"fmt"
	"strings"
)

// AppArmorProfile lets the jail and jailctl in a folder use user namespaces.
func AppArmorProfile(folder string) (string, error) {
	if strings.ContainsAny(folder, "\"\\*?[]{}^@,\n") {
		return "", fmt.Errorf("AppArmor would read the folder %s as a pattern; install jail in one with a plainer name", folder)
	}
	return `# Lets jail use user namespaces where kernel.apparmor_restrict_unprivileged_userns
# is 1, as on Ubuntu 24.04. It confines nothing, and needs AppArmor 4.

abi <abi/4.0>,
include <tunables/global>

profile jail "` + folder + `/jail{,ctl}" flags=(unconfined) {
  userns,

  include if exists <local/jail>
}
`, nil
}
