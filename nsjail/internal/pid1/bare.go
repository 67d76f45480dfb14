package pid1

import (
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// With no namespaces this process is PID 1 in name only. As a subreaper it
// still inherits every orphan, but it has to find and kill them itself.

func (r *room) buildBare() (err error) {
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		return os.NewSyscallError("find a way to list the program's processes", err)
	}
	if r.stage, err = os.Open(r.BareStage); err != nil {
		return err
	}
	return os.NewSyscallError("become a subreaper", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// Descendants lists the processes beneath pid, parents first.
func Descendants(pid int) []int {
	pids := children(pid)
	for i := 0; i < len(pids); i++ {
		pids = append(pids, children(pids[i])...)
	}
	return pids
}

func signalDescendants(signal unix.Signal) {
	for _, pid := range Descendants(os.Getpid()) {
		// Its whole group at once, which a fork cannot outrun. The program's
		// groups are all in sessions that hold nothing of the host's.
		if group, err := unix.Getpgid(pid); err == nil && group > 1 && group != unix.Getpgrp() {
			_ = unix.Kill(-group, signal)
		}
		_ = unix.Kill(pid, signal)
	}
}

func children(pid int) (pids []int) {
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

// RemoveScratch removes a bare room's scratch folder, whatever modes the program left in it.
func RemoveScratch(dir string) {
	if os.RemoveAll(dir) == nil {
		return
	}
	if root, err := os.OpenRoot(dir); err == nil {
		_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(name, 0o700)
			}
			return nil
		})
		root.Close()
	}
	_ = os.RemoveAll(dir)
}
