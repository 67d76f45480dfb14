package cgroup

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A group is live while its maker holds a read lock on one byte of the parent
// folder, at an offset derived from its name. The lock is taken before the
// group exists, ends with the process, and shows in every pid namespace. Nobody
// can withhold it, as a folder cannot be opened for a write lock. Each v1
// hierarchy has its own: two callers may share one parent and not another.
func liveness(name string, kind int16) *unix.Flock_t {
	hash := uint64(14695981039346656037) // FNV-1a
	for i := range len(name) {
		hash = (hash ^ uint64(name[i])) * 1099511628211
	}
	return &unix.Flock_t{Type: kind, Start: int64(hash >> 2), Len: 1}
}

// claim makes the group name, live from its first moment.
func (f folder) claim(name string) error {
	if err := unix.FcntlFlock(uintptr(f.fd), unix.F_OFD_SETLK, liveness(name, unix.F_RDLCK)); err != nil {
		return f.fail("lock", ".", err)
	}
	err := f.mkdir(name)
	if err != nil && !errors.Is(err, unix.EEXIST) { // or the lock may be a live namesake's
		f.release(name)
	}
	return err
}

func (f folder) release(name string) {
	_ = unix.FcntlFlock(uintptr(f.fd), unix.F_OFD_SETLK, liveness(name, unix.F_UNLCK))
}

// abandoned lists the groups in f that nobody holds.
func (f folder) abandoned() []string {
	view, err := f.sub(".") // locks taken through f do not show through f
	if err != nil {
		return nil
	}
	defer view.close()
	var names []string
	for _, name := range view.entries() {
		if id, ok := strings.CutPrefix(name, groupPrefix); ok && validID(id) {
			lock := liveness(name, unix.F_WRLCK)
			if unix.FcntlFlock(uintptr(view.fd), unix.F_OFD_GETLK, lock) == nil && lock.Type == unix.F_UNLCK {
				names = append(names, name)
			}
		}
	}
	return names
}

// Sweep removes the groups that killed supervisors left here, ending any
// process still in one. It never touches a live run's, and leaves one that is
// slow to empty for the next sweep.
func (p *Parent) Sweep() {
	if p.owner != nil {
		p.owner.life.RLock()
		defer p.owner.life.RUnlock()
		if p.owner.isRemoved() {
			return
		}
	}
	deadline := time.Now().Add(sweepPatience)
	for i, place := range p.places {
		for _, name := range place.abandoned() {
			if errors.Is(place.removeTree(name), unix.EBUSY) {
				one := Parent{v2: p.v2, places: p.places[i : i+1]}
				if one.kill(name, time.Until(deadline)) == nil {
					_ = retry(time.Until(deadline), func() error { return place.removeTree(name) })
				}
			}
		}
	}
}
