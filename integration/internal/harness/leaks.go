package harness

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// A caller's commands carry a mark: a value of RLIMIT_LOCKS that nothing else has. The kernel
// ignores that limit, every descendant inherits it through new sessions, namespaces and
// environments, and anyone can read it in /proc, even for a process that is not dumpable.

var marks atomic.Int64

func newMark() string {
	return strconv.FormatInt(int64(os.Getpid())<<32|marks.Add(1), 10)
}

// markArgs makes prlimit set the mark and then become the command that follows.
func (c *Caller) markArgs() []string {
	return []string{"--locks=" + c.mark + ":", "--"}
}

// A Process is a live process, as the host sees it.
type Process struct {
	Pid  int
	Args []string
}

// Read returns a file of the process's folder in /proc, or "" if it has gone.
func (p Process) Read(name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Pid, name))
	return string(data)
}

// Status returns the values on a line of /proc/PID/status, such as "Uid".
func (p Process) Status(key string) []string {
	for line := range strings.Lines(p.Read("status")) {
		if values, ok := strings.CutPrefix(line, key+":"); ok {
			return strings.Fields(values)
		}
	}
	return nil
}

// Processes lists what is alive of this caller's commands and their descendants, in a sandbox
// or not.
func (c *Caller) Processes() []Process {
	c.t.Helper()
	entries, err := os.ReadDir("/proc")
	c.Check(err)
	var found []Process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		p := Process{Pid: pid}
		if err != nil || !strings.Contains(p.Read("limits"), " "+c.mark+" ") {
			continue
		}
		if state := p.Status("State"); len(state) > 0 && state[0] != "Z" && state[0] != "X" {
			p.Args = strings.Split(strings.TrimSuffix(p.Read("cmdline"), "\x00"), "\x00")
			found = append(found, p)
		}
	}
	return found
}

// Process waits until one of [Caller.Processes] has name as its argv[0], and returns it.
func (c *Caller) Process(name string) Process {
	c.t.Helper()
	var found Process
	Eventually(c.t, "a process named "+name, func() bool {
		for _, found = range c.Processes() {
			if found.Args[0] == name {
				return true
			}
		}
		return false
	})
	return found
}

// WantNoProcesses waits until [Caller.Processes] is empty; what stays is killed and fails the
// test. Every test ends with this check.
func (c *Caller) WantNoProcesses() {
	c.t.Helper()
	if c.t.Failed() {
		c.killProcesses() // a test that stopped early has not ended what it started
	} else if !poll(func() bool { return len(c.Processes()) == 0 }) {
		c.t.Errorf("processes were left behind: %v", c.killProcesses())
	}
}

func (c *Caller) killProcesses() []Process {
	left := c.Processes()
	for _, p := range left {
		_ = syscall.Kill(p.Pid, syscall.SIGKILL)
	}
	return left
}

// Cgroups returns the folders, in every hierarchy, whose name contains a run's id.
func Cgroups(t testing.TB, id string) []string {
	t.Helper()
	if id == "" {
		t.Fatal("the run has no id")
	}
	var found []string
	// Other runs' cgroups come and go during the walk, so errors are expected.
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(entry.Name(), id) {
			found = append(found, path)
		}
		return nil
	})
	return found
}
