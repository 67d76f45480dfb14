// Package procfs reads a sandbox's /proc, whose processes may be hostile.
package procfs

import (
	"bytes"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Reader reads beneath an open /proc. It serves one goroutine.
type Reader struct {
	// Dir may be nil if every name is absolute, or in PID 1, whose working folder is /proc.
	Dir *os.File
	// Reaper is what Dir calls the sandbox's PID 1, and HostReaper what the host's /proc does.
	Reaper, HostReaper int

	buffer []byte
}

func (r *Reader) Open(name string) (int, error) {
	dir := unix.AT_FDCWD
	if r.Dir != nil {
		dir = int(r.Dir.Fd())
	}
	return unix.Openat(dir, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// Read returns a file's text, valid until the next call of any method, or nothing.
func (r *Reader) Read(name string) []byte {
	fd, err := r.Open(name)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	return r.Reread(fd)
}

// Reread is Read for a file that is already open.
func (r *Reader) Reread(fd int) []byte {
	const maxFileBytes = 16 << 20 // only a list of mappings comes near it
	for r.buffer = r.buffer[:0]; len(r.buffer) < maxFileBytes; {
		r.buffer = slices.Grow(r.buffer, 4096)
		n, _ := unix.Pread(fd, r.buffer[len(r.buffer):cap(r.buffer)], int64(len(r.buffer)))
		if n <= 0 {
			break
		}
		r.buffer = r.buffer[:len(r.buffer)+n]
	}
	return r.buffer
}

// Numbers lists up to most of the names in a folder that are numbers.
func (r *Reader) Numbers(folder string, most int) (names []string, err error) {
	fd, err := r.Open(folder)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for r.buffer = slices.Grow(r.buffer[:0], 4096); len(names) < most; {
		n, _ := unix.ReadDirent(fd, r.buffer[:4096])
		if n <= 0 {
			break
		}
		_, _, names = unix.ParseDirent(r.buffer[:n], -1, names)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name[0] < '0' || name[0] > '9' }), nil
}

// Processes lists the sandbox's processes but PID 1.
func (r *Reader) Processes() (pids []string) {
	if r.Reaper == 1 {
		pids, _ = r.Numbers(".", math.MaxInt)
		return slices.DeleteFunc(pids, func(pid string) bool { return pid == "1" })
	}
	for _, pid := range Descendants(r.Reaper) {
		pids = append(pids, strconv.Itoa(pid))
	}
	return pids
}

// Threads lists the folders of a process's threads.
func (r *Reader) Threads(pid string) []string {
	threads, _ := r.Numbers(pid+"/task", math.MaxInt)
	for i, thread := range threads {
		threads[i] = pid + "/task/" + thread
	}
	return threads
}

// Number returns the number, in base, that follows a label at the start of a line, or 0.
func Number(text []byte, label string, base int) int64 {
	rest, found := bytes.CutPrefix(text, []byte(label))
	if !found {
		_, rest, _ = bytes.Cut(text, []byte("\n"+label))
	}
	for word := range bytes.FieldsSeq(rest) {
		value, _ := strconv.ParseInt(string(word), base, 64)
		return value
	}
	return 0
}

// Bytes is [Number] for a figure in kB.
func Bytes(text []byte, label string) int64 { return Number(text, label, 10) << 10 }

// Descendants lists the processes beneath pid, parents first.
func Descendants(pid int) []int {
	pids := Children(pid)
	for i := 0; i < len(pids); i++ {
		pids = append(pids, Children(pids[i])...)
	}
	return pids
}

// Children lists those of a process, by the host's /proc.
func Children(pid int) (pids []int) {
	tasks := "/proc/" + strconv.Itoa(pid) + "/task/"
	threads, _ := os.ReadDir(tasks)
	for _, thread := range threads {
		list, _ := os.ReadFile(tasks + thread.Name() + "/children")
		for word := range strings.FieldsSeq(string(list)) {
			if child, err := strconv.Atoi(word); err == nil && child > 1 {
				pids = append(pids, child)
			}
		}
	}
	return pids
}

// IsBusy reports whether any thread of the process in a folder is running, or waits for a disk.
func (r *Reader) IsBusy(pid string) bool {
	return slices.ContainsFunc(r.Threads(pid), func(thread string) bool {
		stat := r.Read(thread + "/stat")
		state := stat[bytes.LastIndexByte(stat, ')')+1:] // the name before it may hold anything
		return bytes.HasPrefix(state, []byte(" R")) || bytes.HasPrefix(state, []byte(" D"))
	})
}

// A Stat is from the line in /proc/PID/stat.
type Stat struct {
	// Own is the process's processor time, and Children that of those it has reaped.
	Own, Children time.Duration
	Threads       int
}

func ParseStat(line []byte) (stat Stat, ok bool) {
	// The name may hold anything, so count from the bracket that ends it, before field 3.
	fields := bytes.Fields(line[bytes.LastIndexByte(line, ')')+1:])
	if len(fields) < 22 {
		return stat, false
	}
	field := func(number int) int64 {
		value, _ := strconv.ParseInt(string(fields[number-3]), 10, 64)
		return value
	}
	const tick = 10 * time.Millisecond // USER_HZ is 100 on every architecture that we run on
	return Stat{
		Own:      time.Duration(field(14)+field(15)) * tick,
		Children: time.Duration(field(16)+field(17)) * tick,
		Threads:  int(field(20)),
	}, true
}
