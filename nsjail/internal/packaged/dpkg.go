package packaged

import (
	"crypto/md5"
	"encoding/hex"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
)

// A database is what dpkg has recorded of the installed packages.
type database struct {
	// root is the system's, with no final slash. owner is its root user, as this process sees that.
	root  string
	owner uint32
	// listed are the packages' paths in /etc and /var, and digests the MD5 sums of all their files.
	listed  map[string]bool
	digests map[[md5.Size]byte]bool
	// linkedInto are the folders in /var/lib and /var/cache that a package's symlink under /usr leads into.
	linkedInto []string

	// lastRan is when dpkg last changed anything, and unpacked when it unpacked each package.
	lastRan  time.Time
	unpacked []time.Time
	// runs are those that its log still has, oldest first.
	runs []period
}

type period struct{ from, to time.Time }

func readDatabase(root string) (*database, error) {
	db := &database{root: strings.TrimSuffix(root, "/"), listed: map[string]bool{}, digests: map[[md5.Size]byte]bool{}}
	info, err := os.Stat(db.root + databaseDir + "/status")
	if err != nil {
		return nil, err
	}
	db.owner, db.lastRan = info.Sys().(*syscall.Stat_t).Uid, info.ModTime()
	status, err := os.ReadFile(db.root + databaseDir + "/status")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(status)) {
		// A line of a Conffiles field is " PATH DIGEST", perhaps with flags after it.
		if strings.HasPrefix(line, " /") {
			for word := range strings.FieldsSeq(line) {
				db.addDigest(word)
			}
		}
	}
	// ucf keeps the digest of each configuration file that a package's script made, as it was made.
	hashes, _ := os.ReadFile(db.root + "/var/lib/ucf/hashfile")
	for word := range strings.FieldsSeq(string(hashes)) {
		db.addDigest(word)
	}
	names, err := os.ReadDir(db.root + databaseDir + "/info")
	for _, name := range names {
		if stem, isList := strings.CutSuffix(name.Name(), ".list"); isList {
			db.readPackage(db.root + databaseDir + "/info/" + stem)
		}
	}
	db.readLog()
	return db, err
}

func (db *database) addDigest(text string) {
	var digest [md5.Size]byte
	if len(text) == hex.EncodedLen(md5.Size) {
		if _, err := hex.Decode(digest[:], []byte(text)); err == nil {
			db.digests[digest] = true
		}
	}
}

// readPackage reads one package's paths and digests; see deb-md5sums(5).
func (db *database) readPackage(stem string) {
	sums, _ := os.ReadFile(stem + ".md5sums")
	isFile := map[string]bool{}
	for line := range strings.SplitSeq(string(sums), "\n") {
		digest, name, _ := strings.Cut(line, "  ")
		db.addDigest(digest)
		isFile[name] = true
	}
	list, _ := os.ReadFile(stem + ".list")
	if info, err := os.Stat(stem + ".list"); err == nil {
		db.unpacked = append(db.unpacked, info.ModTime())
	}
	names := strings.Split(string(list), "\n")
	for i, name := range names[:len(names)-1] {
		if rootfs.Within(name, "/etc") || rootfs.Within(name, "/var") {
			db.listed[name] = true
		} else if rootfs.Within(name, "/usr") && !isFile[name[1:]] && !rootfs.Within(names[i+1], name) { // so perhaps a symlink
			db.noteSymlink(name)
		}
	}
}

func (db *database) noteSymlink(name string) {
	target, err := os.Readlink(db.root + name)
	if err != nil {
		return
	} else if !path.IsAbs(target) {
		target = path.Join(path.Dir(name), target)
	}
	for _, top := range []string{"/var/lib/", "/var/cache/"} {
		if rest, found := strings.CutPrefix(path.Clean(target), top); found {
			if own, _, _ := strings.Cut(rest, "/"); !slices.Contains(db.linkedInto, top+own) {
				db.linkedInto = append(db.linkedInto, top+own)
			}
		}
	}
}

func (db *database) isLinkedInto(name string) bool {
	return slices.ContainsFunc(db.linkedInto, func(dir string) bool { return rootfs.Within(name, dir) })
}

// resolve returns what a path leads to, or "" if that is nothing.
func (db *database) resolve(name string) string {
	target, err := (&image.Image{Root: db.root}).Follow(name, nil)
	if _, missing := os.Lstat(filepath.Join(db.root, target)); err != nil || missing != nil {
		return ""
	}
	return target
}

// readLog finds when dpkg ran. Each line begins with the host's local time, and each run with "startup".
func (db *database) readLog() {
	zoneData, _ := os.ReadFile(db.root + "/etc/localtime")
	zone, err := time.LoadLocationFromTZData("host", zoneData) // and not time.Local, which is the caller's TZ
	if err != nil {
		zone = time.UTC
	}
	for _, name := range []string{"/var/log/dpkg.log.1", "/var/log/dpkg.log"} {
		text, _ := os.ReadFile(db.root + name)
		for line := range strings.Lines(string(text)) {
			stamp := line[:min(len(line), len(time.DateTime))]
			at, err := time.ParseInLocation(time.DateTime, stamp, zone)
			if err != nil {
				continue
			} else if len(db.runs) == 0 || strings.HasPrefix(line[len(stamp):], " startup ") {
				db.runs = append(db.runs, period{from: at})
			}
			db.runs[len(db.runs)-1].to = at.Add(time.Second)
		}
	}
}

// configureTime is how long after unpacking a package its scripts are taken to run, where the log does not say.
const configureTime = 15 * time.Minute

// wasInstalling reports whether dpkg was at work at a time.
func (db *database) wasInstalling(at time.Time) bool {
	within := func(p period) bool { return !at.Before(p.from) && at.Before(p.to) }
	switch {
	case at.After(db.lastRan):
		return false
	case len(db.runs) > 0 && !at.Before(db.runs[0].from):
		return slices.ContainsFunc(db.runs, within)
	}
	return slices.ContainsFunc(db.unpacked, func(from time.Time) bool { return within(period{from, from.Add(configureTime)}) })
}
