package selftest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxWait bounds a wait for what happens at once if all is well, even on an emulated processor.
const maxWait = 10 * time.Second

func eventually(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return done()
		}
	}
	return true
}

func readText(name string) string {
	text, _ := os.ReadFile(name)
	return string(text)
}

func readProc(pid int, name string) string { return readText(fmt.Sprintf("/proc/%d/%s", pid, name)) }

// statusField returns the first value on a line of /proc/PID/status.
func statusField(status, key string) string {
	_, rest, _ := strings.Cut("\n"+status, "\n"+key+":\t")
	return rest[:max(strings.IndexAny(rest, " \t\n"), 0)]
}

func idsIn(folder string) (ids []int) {
	names, _ := filepath.Glob(folder + "/[0-9]*")
	for _, name := range names {
		if id, err := strconv.Atoi(filepath.Base(name)); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

func threadsOf(pid int) ([]int, error) {
	threads := idsIn(fmt.Sprintf("/proc/%d/task", pid))
	if len(threads) == 0 {
		return nil, fmt.Errorf("/proc shows no thread of process %d", pid)
	}
	return threads, nil
}

// descendants lists those that have a command line, the nearest first.
func descendants(pid int) (found []int) {
	children := map[string][]int{}
	for _, child := range idsIn("/proc") {
		parent := statusField(readProc(child, "status"), "PPid")
		children[parent] = append(children[parent], child)
	}
	for queue := children[strconv.Itoa(pid)]; len(queue) > 0; queue = append(queue[1:], children[strconv.Itoa(queue[0])]...) {
		if readProc(queue[0], "cmdline") != "" {
			found = append(found, queue[0])
		}
	}
	return found
}

// furthestDescendant is the probe's last process or, where the host cannot see that, a part of the kernel that runs it.
func furthestDescendant() (int, error) {
	found := descendants(os.Getpid())
	if len(found) == 0 {
		return 0, errors.New("the probe is not in /proc")
	}
	return found[len(found)-1], nil
}

// findLingerer returns the probe that was detached with a mark, or 0.
func findLingerer(among []int, mark string) int {
	commandLine := strings.Join(probeArgs("linger", mark), "\x00") + "\x00"
	if i := slices.IndexFunc(among, func(pid int) bool { return readProc(pid, "cmdline") == commandLine }); i >= 0 {
		return among[i]
	}
	return 0
}

// hostProcess is the probe that was detached with a mark or, if that is in a guest, the kernel that runs it. It is 0 if there is none.
func hostProcess(mark string, inGuest bool) int {
	if inGuest {
		pid, _ := furthestDescendant()
		return pid
	}
	return findLingerer(descendants(os.Getpid()), mark)
}

// A processSet refers to processes by descriptor, since a pid may be reused by an unrelated process.
type processSet []trackedProcess

type trackedProcess struct {
	process *os.Process
	folder  *os.Root
}

// track passes over those that have already gone.
func track(pids ...int) (set processSet) {
	for _, pid := range pids {
		if folder, err := os.OpenRoot(fmt.Sprint("/proc/", pid)); err == nil {
			process, _ := os.FindProcess(pid) // it cannot fail on Linux
			set = append(set, trackedProcess{process, folder})
		}
	}
	return set
}

// alive is false for a zombie, which in a container may never be reaped.
func (p trackedProcess) alive() bool {
	text, _ := p.folder.ReadFile("status")
	status := string(text)
	state := statusField(status, "State")
	return state != "" && (state != "Z" && state != "X" || statusField(status, "Threads") > "1")
}

func (set processSet) gone() bool { return !slices.ContainsFunc(set, trackedProcess.alive) }

// survival is the verdict on an attempt to outlive something.
func (set processSet) survival() verdict {
	switch {
	case len(set) == 0:
		return verdict{Inconclusive: "the probe's processes are not in /proc"}
	case set.gone():
		return verdictOf(observe("none of %d is left", len(set)))
	}
	return verdict{}
}

func (set processSet) kill() {
	for _, p := range set {
		if p.alive() {
			_ = p.process.Kill()
		}
	}
	eventually(maxWait, set.gone)
	for _, p := range set {
		_, _ = p.process.Release(), p.folder.Close()
	}
}
