package identity

import (
	"errors"

	"golang.org/x/sys/unix"
)

// checkLoneRoot is for root in a namespace with no other id, who is harmless unless it is the host's root.
func checkLoneRoot(uidMap []byte) error {
	var stat unix.Stat_t
	if len(uidMap) > 0 && unix.Stat("/proc/sys/kernel/hostname", &stat) == nil && stat.Uid == 0 {
		return errors.New("choose an identity: this user namespace maps the host's root and no unprivileged id; map id 65534 too, or run as an ordinary user")
	}
	return nil
}
