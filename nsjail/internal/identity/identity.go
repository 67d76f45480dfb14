// Package identity decides who a sandboxed program is on the host.
package identity

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/wire"
)

// An Identity is the host's user and group that a program runs as.
type Identity struct {
	UID, GID int
	// RemapRoot says that the caller is root, and so these are unprivileged ids in its place.
	RemapRoot bool
}

// unprivilegedIDs are what a root caller's program may run as, best first. The
// first is in a range that no distribution hands out; the second, nobody, is
// for containers that map only 65,536 ids.
var unprivilegedIDs = []int{2_000_000_000, 65534}

// Choose returns the caller's own identity, unless that is root. The host's
// root owns /proc/sys and the system folders, and needs no capability to write to them.
func Choose() (Identity, error) {
	caller := Identity{UID: os.Geteuid(), GID: os.Getegid()}
	if caller.UID != 0 {
		return caller, nil
	}
	uidMap, _ := os.ReadFile("/proc/self/uid_map")
	gidMap, _ := os.ReadFile("/proc/self/gid_map")
	for _, id := range unprivilegedIDs {
		if mapsID(string(uidMap), id) && mapsID(string(gidMap), id) {
			return Identity{UID: id, GID: id, RemapRoot: true}, nil
		}
	}
	return caller, checkLoneRoot(uidMap)
}

// mapsID reports whether the text of a uid_map or gid_map includes id.
func mapsID(idMap string, id int) bool {
	for fields := strings.Fields(idMap); len(fields) >= 3; fields = fields[3:] {
		first, _ := strconv.Atoi(fields[0])
		count, _ := strconv.Atoi(fields[2])
		if first <= id && id-first < count {
			return true
		}
	}
	return false
}

// MapInto makes uid and gid, in the user namespace of pid, stand for this identity.
func (i Identity) MapInto(pid, uid, gid int) error {
	for _, file := range [][2]string{
		{"uid_map", fmt.Sprintf("%d %d 1", uid, i.UID)},
		{"setgroups", "deny"},
		{"gid_map", fmt.Sprintf("%d %d 1", gid, i.GID)},
	} {
		if file[0] == "setgroups" && i.RemapRoot {
			continue // root's groups have yet to be dropped
		}
		fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+file[0], unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			_, err = unix.Write(fd, []byte(file[1]))
			unix.Close(fd)
		}
		if err != nil {
			return wire.StepIDMaps.Fail("map the user and group", err)
		}
	}
	return nil
}
