package advice

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// maxTraced bounds the missing paths that a program can make the supervisor remember.
const maxTraced = 20_000

// A Trace is the attachment of --trace. It notes the paths that the program looks for in vain.
type Trace struct {
	View    *mounts.View
	InImage bool

	recorder *sandbox.Recorder
	// missing counts the lookups of each absent path inside, and masked the opens of each mask.
	missing, masked map[string]int
	// written says of a missing path whether it was opened for writing.
	written    map[string]bool
	overflowed bool
}

func (t *Trace) Open(handles *sandbox.Handles, recorder *sandbox.Recorder) error {
	t.recorder, t.missing, t.masked = recorder, map[string]int{}, map[string]int{}
	t.written, handles.Watch = map[string]bool{}, t.see
	return nil
}

// see notes a lookup. The calling thread waits meanwhile, so the files are as its call will find them.
func (t *Trace) see(lookup seccomp.Lookup) {
	inside := path.Clean(lookup.Path)
	if slices.ContainsFunc([]string{"/proc", "/sys", "/dev"}, func(folder string) bool { return rootfs.Within(inside, folder) }) {
		return
	}
	switch mount := t.View.MountAt(inside); {
	case mount != nil && mount.Kind == rootfs.Mask:
		if lookup.Opens && mount.Backing == "" {
			t.masked[mount.Path]++
		}
	case !isMissing(lookup.Root, lookup.Path), lookup.Creates && mount != nil && !isMissing(lookup.Root, path.Dir(inside)):
		delete(t.missing, inside) // the program makes it for itself
	case len(t.missing) < maxTraced || t.missing[inside] > 0:
		t.missing[inside]++
		t.written[inside] = t.written[inside] || lookup.Writes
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
			denial := wire.Denial{Kind: "file", What: secret, Count: t.masked[place]}
			if !isSystemPath(secret) {
				denial.Hint = "--allow-secrets"
			}
			t.recorder.Deny(denial)
		}
	}
	// habitualLookups are optional files that nearly every program looks for.
	habitualLookups := []string{"/etc/locale.alias", "/etc/ld.so.preload", "/etc/selinux/config"}
	var missing, written []missingPath
	for _, inside := range slices.Sorted(maps.Keys(t.missing)) {
		m, found := findMissing(t.View, inside, t.InImage)
		if !found && t.written[inside] && !t.View.Shows(inside) { // a new file, in a folder that the host may have
			m, found = findMissing(t.View, path.Dir(inside), t.InImage)
		}
		switch m.count, m.written = t.missing[inside], t.written[inside]; {
		case !found || slices.Contains(habitualLookups, m.host):
		case m.written:
			written = append(written, m)
		default:
			missing = append(missing, m)
		}
	}
	// A place cannot be shared in two ways. Writes are never folded, which would open more to them than was wanted.
	missing = slices.DeleteFunc(missing, func(m missingPath) bool {
		return slices.ContainsFunc(written, func(w missingPath) bool { return hostfs.Overlaps(m.inside, w.inside) })
	})
	places := mounts.FindSensitive()
	fitToSuggest := func(folder string) bool {
		source, err := rootfs.Resolve(folder)
		return err == nil && places.Objection(source) == "" && !slices.Contains(systemTops, folder) &&
			!slices.ContainsFunc(written, func(w missingPath) bool { return w.host == folder })
	}
	for _, m := range append(written, fold(missing, fitToSuggest)...) {
		t.recorder.Deny(m.denial(places))
	}
	if t.overflowed {
		t.recorder.Warn(fmt.Sprintf("the trace kept only the first %d missing paths", maxTraced))
	}
}

const (
	// fewPaths is the length that fold aims for.
	fewPaths = 8
	// manySiblings in one folder are always given as the folder.
	manySiblings = 3
)

// fold shortens a list of missing paths by naming folders that fit, deepest first.
// What programs try in /etc on the off chance comes last.
func fold(missing []missingPath, fit func(folder string) bool) []missingPath {
	// A folder on the way to another missing path was most likely just passed through.
	onTheWay, deepest := map[string]bool{}, 0
	for _, m := range missing {
		deepest = max(deepest, depthOf(m.inside))
		for dir := path.Dir(m.inside); dir != "/"; dir = path.Dir(dir) {
			onTheWay[dir] = true
		}
	}
	missing = slices.DeleteFunc(missing, func(m missingPath) bool { return onTheWay[m.inside] })
	for depth := deepest - 1; depth > 0; depth-- {
		missing = foldAt(missing, depth, fit, func(_, children int) bool { return children >= manySiblings })
	}
	for depth := deepest - 1; depth > 0 && len(missing) > fewPaths; depth-- {
		missing = foldAt(missing, depth, fit, func(beneath, _ int) bool { return beneath > 1 })
	}
	key := func(m missingPath) string {
		if rootfs.Within(m.host, "/etc") {
			return "~" + m.host
		}
		return m.host
	}
	slices.SortFunc(missing, func(a, b missingPath) int {
		return cmp.Or(cmp.Compare(key(a), key(b)), cmp.Compare(a.inside, b.inside))
	})
	return missing
}

// foldAt replaces missing paths by their folder at one depth, where that has enough of them.
func foldAt(missing []missingPath, depth int, fit func(string) bool, enough func(beneath, children int) bool) (folded []missingPath) {
	groups := map[missingPath][]missingPath{}
	for _, m := range missing {
		folder := missingPath{host: m.host, inside: m.inside}
		for depthOf(folder.inside) > depth {
			folder = missingPath{host: path.Dir(folder.host), inside: path.Dir(folder.inside)}
		}
		groups[folder] = append(groups[folder], m)
	}
	for folder, group := range groups {
		children := 0
		for _, m := range group {
			folder.count += m.count
			if depthOf(m.inside) == depth+1 {
				children++
			}
		}
		if enough(len(group), children) && fit(folder.host) {
			group = []missingPath{folder}
		}
		folded = append(folded, group...)
	}
	return folded
}

func depthOf(name string) int { return strings.Count(name, "/") }

// findMissing finds the host file, if any, that the program meant by a path which the sandbox lacks.
func findMissing(v *mounts.View, inside string, inImage bool) (m missingPath, found bool) {
	m = missingPath{host: inside, inside: inside}
	switch shared := v.HostPathAt(inside); {
	case v.IsCopied(inside), inImage && v.ShareAt(inside) == nil && rootfs.MountAt(rootfs.HostSystem(false), inside) != nil:
		return m, false
	case shared != "":
		m.host = shared
	case rootfs.Within(inside, plan.HomeDir):
		m.host = path.Join(cmp.Or(os.Getenv("HOME"), plan.HomeDir), strings.TrimPrefix(inside, plan.HomeDir))
	case rootfs.Within(inside, plan.WorkDir):
		cwd, _ := os.Getwd()
		m.host = path.Join(cwd, strings.TrimPrefix(inside, plan.WorkDir))
	}
	source, err := rootfs.Resolve(m.host)
	if err != nil {
		return m, false
	}
	if v.Shows(inside) {
		// Either a link leads out of what is shown, or the file came or went during the run.
		m = missingPath{host: source.Path, inside: source.Path}
		return m, len(v.ShownAt(source.Path)) == 0 && !v.Shows(source.Path)
	}
	return m, true
}
