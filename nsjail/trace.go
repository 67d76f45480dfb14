package nsjail

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// maxTraced bounds the missing paths that a program can make the supervisor remember.
const maxTraced = 20_000

// habitualLookups are tried by nearly every program, and missed by none.
var habitualLookups = []string{"/etc/locale.alias", "/etc/ld.so.preload", "/etc/selinux/config"}

// A tracer notes the paths that the program looked for in vain.
type tracer struct {
	sync.Mutex
	// missing counts the lookups of each absent path inside, and masked the opens of each mask.
	missing, masked map[string]int
	overflowed      bool
}

func (s *spec) resolveTrace() (err error) {
	switch p := s.policy; {
	case !p.Trace:
		return nil
	case s.waives(Seccomp):
		return errors.New("--trace watches through the seccomp filter; drop it, or drop --without seccomp")
	case p.Session != "", p.Isolation != "" && p.Isolation != "native":
		return errors.New("--trace needs a native sandbox of its own; drop it, or drop --session and --isolation")
	}
	if s.spawn.Filter, err = seccomp.Watching(s.spawn.Filter); err != nil {
		return fmt.Errorf("--trace: %w; trace with --seccomp default", err)
	}
	s.notes = append(s.notes, "every path that the program looks up is traced")
	t := &tracer{missing: map[string]int{}, masked: map[string]int{}}
	s.answer = func(r *run, listener int) bool {
		if what, _ := seccomp.Watch(listener, func(lookup seccomp.Lookup) { t.see(r.spec, lookup) }); what != "" {
			r.denials.add(Denial{Kind: "syscall", What: what, Hint: "--seccomp FILE"})
		}
		return true
	}
	s.onPrepare = append(s.onPrepare, func(r *run) error {
		r.atEnd(func() { t.conclude(r) })
		return nil
	})
	return nil
}

// see runs while the thread waits, so the sandbox is as the call will find it.
func (t *tracer) see(s *spec, lookup seccomp.Lookup) {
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
	t.Lock()
	defer t.Unlock()
	switch holder := rootfs.Holder(s.setup.Root.Entries, inside); {
	case holder != nil && holder.Kind == rootfs.Mask:
		if lookup.Opens {
			t.masked[holder.Path]++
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

// conclude turns a finished trace into denials.
func (t *tracer) conclude(r *run) {
	t.Lock()
	defer t.Unlock()
	for _, place := range slices.Sorted(maps.Keys(t.masked)) {
		share := rootfs.Holder(r.shares, place)
		if share == nil {
			continue
		}
		hostPath := share.Source.Path + strings.TrimPrefix(place, share.Path)
		if _, filtered := r.guards.filtered[hostPath]; !filtered && !r.guards.named[hostPath] && !slices.Contains(r.guards.toolMasks, hostPath) {
			r.denials.add(Denial{Kind: "file", What: hostPath, Count: t.masked[place], Hint: "--allow-secrets"})
		}
	}
	var wants []want
	for inside, count := range t.missing {
		if w, found := r.wantFor(inside); found && !slices.Contains(habitualLookups, w.host) {
			w.count = count
			wants = append(wants, w)
		}
	}
	places := findSensitivePlaces()
	for _, w := range fold(wants, places.fitToSuggest) {
		r.denials.add(w.denial(places))
	}
	if t.overflowed {
		r.report(fmt.Sprintf("the trace kept only the first %d missing paths", maxTraced))
	}
}
