package nsjail

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/fork"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
)

// identity is who the program is on the host.
type identity struct {
	uid, gid int
	// stranger says that this is not the caller, because the caller is root.
	stranger bool
}

// strangerIDs are what a root caller's program may run as, best first. The
// first is in a range that no distribution hands out; the second, nobody, is
// for containers that map only 65,536 ids.
var strangerIDs = []int{2_000_000_000, 65534}

func (s *spec) resolveIdentity() error {
	s.identity = identity{uid: os.Geteuid(), gid: os.Getegid()}
	s.setup.ID = userID
	if s.identity.uid != 0 {
		return nil
	}
	uidMap, _ := os.ReadFile("/proc/self/uid_map")
	gidMap, _ := os.ReadFile("/proc/self/gid_map")
	for _, id := range strangerIDs {
		if mapsID(string(uidMap), id) && mapsID(string(gidMap), id) {
			s.identity, s.setup.RemapRoot = identity{uid: id, gid: id, stranger: true}, true
			return nil
		}
	}
	// Root in a namespace with no other id is harmless, unless it is the host's root.
	var stat unix.Stat_t
	if len(uidMap) > 0 && unix.Stat("/proc/sys/kernel/hostname", &stat) == nil && stat.Uid == 0 {
		return errors.New("choose an identity: this user namespace maps the host's root and no unprivileged id; map id 65534 too, or run as an ordinary user")
	}
	return nil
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

// mapInto makes uid and gid, in the user namespace of pid, stand for this identity.
func (i identity) mapInto(pid, uid, gid int) error {
	files := [][2]string{
		{"uid_map", fmt.Sprintf("%d %d 1", uid, i.uid)},
		{"setgroups", "deny"},
		{"gid_map", fmt.Sprintf("%d %d 1", gid, i.gid)},
	}
	for _, file := range files {
		if file[0] == "setgroups" && i.stranger {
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

// adopt makes a source's files appear to belong to the stranger: those of its
// owner if it has one besides root, and otherwise root's.
func (i identity) adopt(source *rootfs.Source) error {
	// A user namespace is the only way to state a mapping, and needs a process.
	// One that has exited but is not yet reaped will do.
	var child fork.Checklist
	child.Exit()
	pid, err := child.Start(unix.CLONE_NEWUSER)
	if err != nil {
		return err
	}
	defer fork.Reap(pid)
	if err := i.mapInto(pid, int(source.UID), int(source.GID)); err != nil {
		return err
	}
	userns, err := os.Open("/proc/" + strconv.Itoa(pid) + "/ns/user")
	if err != nil {
		return err
	}
	defer userns.Close()
	return source.MapOwner(userns)
}

// identityFiles are the parts of /etc that would otherwise describe the host.
func identityFiles(id int) []rootfs.Entry {
	file := func(name, text string) rootfs.Entry {
		return rootfs.Entry{Kind: rootfs.File, Path: "/etc/" + name, Text: text}
	}
	number := strconv.Itoa(id)
	return []rootfs.Entry{
		file("passwd", "root:x:0:0:root:/root:/bin/sh\n"+
			userName+":x:"+number+":"+number+"::"+homeDir+":/bin/sh\n"+
			"nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"),
		file("group", "root:x:0:\n"+userName+":x:"+number+":\nnogroup:x:65534:\n"),
		file("hostname", userName+"\n"),
		file("hosts", "127.0.0.1 localhost\n127.0.1.1 "+userName+"\n::1 localhost ip6-localhost\n"),
		file("resolv.conf", "nameserver 127.0.0.1\n"),
		file("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
	}
}
