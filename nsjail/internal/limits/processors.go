package limits

import (
	"math"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// claimsFolder takes the locks that say which processors are in use. Every user can open it, and no sandbox shows it.
	claimsFolder = "/sys/devices"
	// maxClaims is how many sandboxes on each processor are told apart.
	maxClaims = 64
)

// claimProcessors picks enough of those in among for --cpus, since a quota alone would leave
// programs sizing their thread pools for the whole host. Nil among is all that we may use.
//
// It takes the least used, so that parallel sandboxes do not crowd together. A claim is a
// read lock on one byte, which ends with this process, and which nobody can block.
func (l *Limiter) claimProcessors(among *unix.CPUSet) {
	if l.affinity = among; among == nil {
		among = new(unix.CPUSet)
		_ = unix.SchedGetaffinity(0, among)
	}
	wanted := int(math.Ceil(l.limits.CPUs))
	if wanted == 0 || among.Count() <= wanted {
		return
	}
	l.affinity = new(unix.CPUSet)
	l.claims, _ = os.Open(claimsFolder) // without it no claim succeeds, and the choice is random
	order := rand.Perm(64 * len(among))
	for level := 0; l.affinity.Count() < wanted; level++ {
		for _, cpu := range order {
			if among.IsSet(cpu) && !l.affinity.IsSet(cpu) && l.affinity.Count() < wanted && (level == maxClaims || l.claim(level*len(order)+cpu)) {
				l.affinity.Set(cpu)
			}
		}
	}
}

// claim locks before it looks, so that of two who want one byte at once, at most one keeps it.
func (l *Limiter) claim(offset int) bool {
	fcntl := func(command int, kind int16) (ok bool, found int16) {
		lock := unix.Flock_t{Type: kind, Start: int64(offset), Len: 1}
		return unix.FcntlFlock(l.claims.Fd(), command, &lock) == nil, lock.Type
	}
	fcntl(unix.F_OFD_SETLK, unix.F_RDLCK)
	if ok, others := fcntl(unix.F_OFD_GETLK, unix.F_WRLCK); ok && others == unix.F_UNLCK {
		return true
	}
	fcntl(unix.F_OFD_SETLK, unix.F_UNLCK)
	return false
}
