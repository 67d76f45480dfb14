package procfs

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A FileID names an inode.
type FileID struct{ Device, Inode uint64 }

// An Unlinked is a regular file that has no name, and so lasts only while it is held.
type Unlinked struct {
	FileID
	Bytes    int64
	InMemory bool
}

// MaxDescriptors bounds one [Search], which a program could otherwise make last for minutes.
const MaxDescriptors = 20_000

// A Search finds the unlinked files that processes hold open.
type Search struct {
	*Reader
	// Partial says that there were more descriptors than it looks at.
	Partial bool
	// Denied says that a process was not dumpable, which hides its descriptors
	// from all but root. [Search.Undumpable] finds those.
	Denied bool

	looked int
}

func (s *Search) descriptors(folder string) ([]string, error) {
	fds, err := s.Numbers(folder, MaxDescriptors-s.looked)
	s.looked += len(fds)
	s.Partial = s.Partial || s.looked >= MaxDescriptors
	return fds, err
}

// In searches the descriptors of the process or thread in a folder.
func (s *Search) In(task string, found func(Unlinked)) {
	fds, err := s.descriptors(task + "/fd")
	s.Denied = s.Denied || err == unix.EACCES
	for _, fd := range fds {
		var stat unix.Stat_t
		link := task + "/fd/" + fd
		if unix.Fstatat(int(s.Dir.Fd()), link, &stat, 0) != nil || !isUnlinked(&stat) {
			continue
		}
		if file, err := unix.Openat(int(s.Dir.Fd()), link, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
			describe(file, found)
		}
	}
}

// Undumpable searches the processes that [Search.In] was denied. The owner of
// a user namespace may still copy their descriptors, given a pidfd, which takes
// the host's pid. It reports whether it could.
func (s *Search) Undumpable(found func(Unlinked)) (ok bool) {
	ok = true
	for _, pid := range Descendants(s.HostReaper) {
		process := "/proc/" + strconv.Itoa(pid)
		if unix.Access(process+"/fd", unix.R_OK) != unix.EACCES {
			continue
		}
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		fds, err := s.descriptors(process + "/fdinfo")
		// A process that is ending has no memory left to make it dumpable, nor any descriptor.
		ok = ok && (err == nil || Bytes(s.Read(process+"/status"), "VmSize:") == 0)
		for _, name := range fds {
			number, _ := strconv.Atoi(name)
			if file, err := unix.PidfdGetfd(pidfd, number, 0); err == nil {
				describe(file, found)
			} else if err == unix.EPERM {
				ok = false
			}
		}
		unix.Close(pidfd)
	}
	return ok
}

func isUnlinked(stat *unix.Stat_t) bool {
	return stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink == 0
}

// describe closes file.
func describe(file int, found func(Unlinked)) {
	defer unix.Close(file)
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if unix.Fstat(file, &stat) == nil && isUnlinked(&stat) && unix.Fstatfs(file, &filesystem) == nil {
		found(Unlinked{FileID{stat.Dev, stat.Ino}, stat.Blocks * 512, filesystem.Type == unix.TMPFS_MAGIC})
	}
}

// InFlight reports whether a socket of the task in a folder has descriptors
// waiting in it, which nothing can measure.
func (s *Search) InFlight(task string) bool {
	fds, _ := s.descriptors(task + "/fdinfo")
	return slices.ContainsFunc(fds, func(fd string) bool { return Number(s.Read(task+"/fdinfo/"+fd), "scm_fds:", 10) > 0 })
}

// Writing lists the paths that the task in a folder has open for writing.
func (s *Search) Writing(task string) (paths []string) {
	fds, _ := s.descriptors(task + "/fd")
	target := make([]byte, unix.PathMax)
	for _, fd := range fds {
		// The link's own mode says how the file was opened.
		var stat unix.Stat_t
		link := task + "/fd/" + fd
		if unix.Fstatat(int(s.Dir.Fd()), link, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IWUSR == 0 {
			continue
		}
		if n, _ := unix.Readlinkat(int(s.Dir.Fd()), link, target); n > 0 && target[0] == '/' {
			paths = append(paths, string(target[:n]))
		}
	}
	return paths
}

// A Mapping is one entry of /proc/PID/maps or smaps.
type Mapping struct {
	FileID
	Name string
	// SharedBytes is the process's share of the file's pages. Only smaps has it.
	SharedBytes int64
}

// Mappings parses the text of either file.
func Mappings(text []byte) (mappings []Mapping) {
	for line := range bytes.Lines(text) {
		switch last := len(mappings) - 1; {
		case line[0] < 'A' || line[0] > 'Z': // an address, where every figure's label is a capital
			var m Mapping
			if fields := bytes.SplitN(line, []byte(" "), 6); len(fields) == 6 {
				major, minor, _ := strings.Cut(string(fields[3]), ":")
				high, _ := strconv.ParseUint(major, 16, 32)
				low, _ := strconv.ParseUint(minor, 16, 32)
				m.Device, m.Name = unix.Mkdev(uint32(high), uint32(low)), string(bytes.TrimSpace(fields[5]))
				m.Inode, _ = strconv.ParseUint(string(fields[4]), 10, 64)
			}
			mappings = append(mappings, m)
		case last < 0:
		case bytes.HasPrefix(line, []byte("Pss:")):
			mappings[last].SharedBytes = Bytes(line, "Pss:")
		case bytes.HasPrefix(line, []byte("Anonymous:")): // private copies of its pages
			mappings[last].SharedBytes = max(mappings[last].SharedBytes-Bytes(line, "Anonymous:"), 0)
		}
	}
	return mappings
}
