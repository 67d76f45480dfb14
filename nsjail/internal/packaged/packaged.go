// Package packaged keeps a copy of what the host's packages put in /etc and /var,
// to lie beneath a sandbox's root. It knows dpkg alone.
//
// Administrators and services keep tokens in those folders, in files that anyone may read.
// So a file is copied only by a rule in choose.go, and since it is a copy, no later edit shows.
package packaged

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
)

const (
	// version rises whenever the rules or the layout change.
	version = 2

	databaseDir = "/var/lib/dpkg"
)

// Find returns the folder with the copy, which it makes unless that is a dryRun. The copy is
// good until dpkg next runs or the host restarts. Without dpkg there is neither a folder nor an error.
func Find(dryRun bool) (string, error) {
	var status, found unix.Stat_t
	if unix.Stat(databaseDir+"/status", &status) != nil || status.Size == 0 {
		return "", nil
	}
	cache, err := state.Packaged.Path()
	if err != nil {
		return "", err
	}
	// It may lie in a folder such as /tmp, where another user could have made it first.
	if unix.Lstat(cache, &found) == nil && int(found.Uid) != os.Geteuid() {
		return "", errors.New(cache + " is another user's; set JAIL_PACKAGED to a folder of your own")
	}
	// Nothing is synced to disk, so a copy must not outlast a crash.
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	dir := fmt.Sprintf("%s/%d-%.8s-%x-%x", cache, version, boot, status.Ino, status.Mtim.Nano())
	if dryRun || unix.Lstat(dir, &found) == nil && found.Mode&unix.S_IFMT == unix.S_IFDIR && int(found.Uid) == os.Geteuid() {
		return dir, nil
	}
	if err := store(dir); err != nil {
		return "", err
	}
	return dir, nil
}
