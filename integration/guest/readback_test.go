package guest

import (
	"bufio"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/cgroups/v3/cgroup2"
)

func runGroups() []string {
	var groups []string
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.HasPrefix(entry.Name(), "jail-run-") {
			groups = append(groups, path)
		}
		return nil
	})
	return groups
}

func testLauncherLimitsReadBack(t *testing.T, prefix ...string) {
	argv := slices.Concat(prefix, []string{program("jail"), "--require", "cgroup", "-m", "64M", "--cpus", "0.5", "--pids", "17", "sh", "-c", "echo ready; read end; true"})
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = t.Output()
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	defer func() {
		must(t, stdin.Close())
		must(t, cmd.Wait())
		if left := runGroups(); left != nil {
			t.Errorf("left behind: %v", left)
		}
	}()
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must(t, err)

	groups := runGroups()
	if len(groups) != 1 {
		t.Fatalf("groups: %v", groups)
	}
	manager, err := cgroup2.Load(strings.TrimPrefix(groups[0], "/sys/fs/cgroup"))
	must(t, err)
	stat, err := manager.Stat()
	must(t, err)
	quota, err := os.ReadFile(groups[0] + "/cpu.max") // which the manager cannot read
	must(t, err)
	if stat.Memory.UsageLimit != 64<<20 || stat.Memory.SwapLimit != 0 || stat.Pids.Limit != 17 || stat.Pids.Current != 1 ||
		string(quota) != "50000 100000\n" {
		t.Errorf("memory %d, swap %d, pids %v, cpu %q", stat.Memory.UsageLimit, stat.Memory.SwapLimit, stat.Pids, quota)
	}
}
