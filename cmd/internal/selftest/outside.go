package selftest

import (
	"bufio"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/cgroup"
	"github.com/jail/jail/nsjail"
)

// A sighting is what the host saw of a process that the probe left running.
type sighting struct {
	cgroups, status string
	// outlived says that it was still there when the run had ended.
	outlived bool
}

// watchFromOutside makes the checks that only the host's /proc can settle.
func (s *suite) watchFromOutside() error {
	control, err := s.sight(s.unconfined, false)
	if err != nil {
		return err
	}
	confined, err := s.sight(s.confined, !s.native())
	if err != nil {
		return err
	}
	judge := func(name string, layer nsjail.Layer, try func(sighting) error) {
		s.judge(name, layer, verdictOf(try(control)), verdictOf(try(confined)))
	}
	judge("a detached process ends with the run", base, func(seen sighting) error {
		if !seen.outlived {
			return errors.New("it is gone")
		}
		return nil
	})
	if os.Geteuid() == 0 {
		judge("the program is not root on the host", base, func(seen sighting) error {
			return same(statusField(seen.status, "Uid"), "0", nil)
		})
	}
	ours, _ := os.ReadFile("/proc/self/cgroup")
	for _, controller := range []string{"memory", "cpu", "pids"} {
		name := "the program has a " + controller + " cgroup of its own"
		if !s.waives(nsjail.Cgroup) && (s.report.Layers.Cgroup == "none" || slices.Contains(lackingControllers(), controller)) {
			s.skip(name, nsjail.Cgroup, "the host gives this user none, so substitutes apply; see jailctl doctor")
			continue
		}
		judge(name, nsjail.Cgroup, func(seen sighting) error {
			return same(cgroupOf(seen.cgroups, controller), cgroupOf(string(ours), controller), nil)
		})
	}
	return nil
}

// sight looks at the probe's child or, where the host cannot see that, at the kernel that runs it.
func (s *suite) sight(run launcher, hosted bool) (seen sighting, err error) {
	stdin, hold, err := os.Pipe()
	if err != nil {
		return seen, err
	}
	defer stdin.Close()
	ready, stdout, err := os.Pipe()
	if err != nil {
		hold.Close()
		return seen, err
	}
	defer ready.Close()

	mark := rand.Text()
	lingerer := strings.Join(probeArgs("linger", mark), "\x00") + "\x00"
	found := make(chan string)
	go func() {
		_, _ = bufio.NewReader(ready).ReadString('\n')
		var folder string
		if hosted {
			folder = deepestDescendant()
			lingerer = readText(folder + "/cmdline")
		} else {
			folder = findProcess(lingerer)
		}
		seen.cgroups, seen.status = readText(folder+"/cgroup"), readText(folder+"/status")
		hold.Close()
		found <- folder
	}()
	result, err := run(launch{args: probeArgs("detach", mark), policy: s.policy, stdin: stdin, stdout: stdout})
	stdout.Close()
	folder := <-found
	if seen.outlived = folder != "" && lingerer != "" && readText(folder+"/cmdline") == lingerer; seen.outlived {
		pid, _ := strconv.Atoi(filepath.Base(folder))
		_ = unix.Kill(pid, unix.SIGKILL)
	}
	if err == nil && (seen.status == "" || seen.cgroups == "" || result.ExitCode != 0) {
		err = errors.New("the probe's child is not in /proc; " + ending(result))
	}
	return seen, err
}

// findProcess returns the folder in /proc of the process with a command line, or "".
func findProcess(commandLine string) string {
	// A process has no command line for a moment after its parent sees it execute.
	for range 100 {
		folders, _ := filepath.Glob("/proc/[0-9]*")
		if i := slices.IndexFunc(folders, func(folder string) bool { return readText(folder+"/cmdline") == commandLine }); i >= 0 {
			return folders[i]
		}
		time.Sleep(10 * time.Millisecond)
	}
	return ""
}

// deepestDescendant returns the folder in /proc of our furthest descendant that has a command line, or "".
func deepestDescendant() (deepest string) {
	children := map[string][]string{}
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		parent := "/proc/" + statusField(readText(folder+"/status"), "PPid")
		children[parent] = append(children[parent], folder)
	}
	for queue := children["/proc/"+strconv.Itoa(os.Getpid())]; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		if readText(queue[0]+"/cmdline") != "" {
			deepest = queue[0]
		}
	}
	return deepest
}

// statusField returns the first value on a line of /proc/PID/status.
func statusField(status, key string) string {
	_, rest, _ := strings.Cut(status, "\n"+key+":\t")
	return rest[:max(strings.IndexAny(rest, "\t\n"), 0)]
}

func readText(name string) string {
	text, _ := os.ReadFile(name)
	return string(text)
}

func lackingControllers() []string {
	parent, err := cgroup.Find()
	if err != nil {
		return nil
	}
	return parent.Lacks()
}

// cgroupOf picks a controller's cgroup from the text of /proc/PID/cgroup.
func cgroupOf(text, controller string) (path string) {
	for line := range strings.Lines(text) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), controller):
			return fields[2]
		case fields[1] == "":
			path = fields[2]
		}
	}
	return path
}
