package stage

import (
	"slices"
)

// Offline returns the command line that runs argv, as uid, in a new network namespace that has only a loopback.
// The identity stays as it was, and an ordinary user is left with no capability.
func Offline(uid int, argv ...string) []string {
	const script = `ip link set lo up && exec "$@"`
	if uid == 0 {
		return slices.Concat([]string{"unshare", "--net", "sh", "-c", script, "sh"}, argv)
	}
	return slices.Concat([]string{"unshare", "--net", "--map-current-user", "--keep-caps", "sh", "-c", script, "sh",
		"setpriv", "--ambient-caps=-all", "--inh-caps=-all"}, argv)
}
