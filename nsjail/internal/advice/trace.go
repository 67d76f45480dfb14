package advice

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// maxTraced bounds the missing paths that a program can make the supervisor remember.
const maxTraced = 20_000

// habitualLookups are optional files that nearly every program looks for.
var habitualLookups = []string{"/etc/locale.alias", "/etc/ld.so.preload", "/etc/selinux/config"}

// A Trace is the attachment of --trace. It notes the paths that the program looks for in vain.
type Trace struct {
	View    *mounts.View
	InImage bool

	recorder *sandbox.Recorder
	// missing counts the lookups of each absent path inside, and masked the opens of each mask.
	missing, masked map[string]int
	overflowed      bool
}

// Open implements [sandbox.Attachment].
func (t *Trace) Open(handles *sandbox.Handles, recorder *sandbox.Recorder) error {
	t.recorder, t.missing, t.masked = recorder, map[string]int{}, map[string]int{}
	handles.Watch = t.see
	return nil
}

// see notes a lookup. The calling thread waits meanwhile, so the files are as its call will find them.
func (t *Trace) see(lookup seccomp.Lookup) {
	thread, name := "/proc/"+strconv.Itoa(lookup.Thread), lookup.Path
	if !path.IsAbs(name) {
		start := thread + "/cwd"
		if lookup.Dir != unix.AT_FDCWD {
			start = thread + "/fd/" + strconv.Itoa(lookup.Dir)
		}
		dir, _ := os.Readlink(start)
		name = dir + "/" + name
	}
	inside := path.Clean(name)
	if slices.ContainsFunc([]string{"/proc", "/sys", "/dev"}, func(folder string) bool { return rootfs.Within(inside, folder) }) {
		return
	}
	switch mount := t.View.MountAt(inside); {
	case mount != nil && mount.Kind == rootfs.Mask:
		if lookup.Opens {
			t.masked[mount.Path]++
		}
	case lookup.Creates, !isMissing(thread+"/root", name):
		delete(t.missing, inside) // the program makes it for itself
	case len(t.missing) < maxTraced || t.missing[inside] > 0:
		t.missing[inside]++
	default:
		t.overflowed = true
	}
}

// isMissing reports whether nothing has a name, under another root.
func isMissing(root, name string) bool {
	top, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(top)
	fd, err := unix.Openat2(top, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS})
	if err == nil {
		unix.Close(fd)
	}
	return err == unix.ENOENT
}

// Finish turns the trace into denials.
func (t *Trace) Finish(*sandbox.Exit) {
	for _, place := range slices.Sorted(maps.Keys(t.masked)) {
		if secret := t.View.SecretAt(place); secret != "" {
			t.recorder.Deny(sandbox.Denial{Kind: "file", What: secret, Count: t.masked[place], Hint: "--allow-secrets"})
		}
	}
	var missing []missingPath
	for inside, count := range t.missing {
		if m, found := findMissing(t.View, inside, t.InImage); found && !slices.Contains(habitualLookups, m.host) {
			m.count = count
			missing = append(missing, m)
		}
	}
	places := mounts.FindSensitive()
	for _, m := range fold(missing, func(folder string) bool { return fitToSuggest(places, folder) }) {
		t.recorder.Deny(m.denial(places))
	}
	if t.overflowed {
		t.recorder.Warn(fmt.Sprintf("the trace kept only the first %d missing paths", maxTraced))
	}
}
