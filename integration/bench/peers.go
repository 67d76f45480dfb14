package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// bubblewrap returns the command line that runs argv in all namespaces, with no filter and no
// limits; or nil where bubblewrap is not installed.
func bubblewrap(argv ...string) []string {
	program, err := exec.LookPath("bwrap")
	if err != nil {
		return nil
	}
	return slices.Concat([]string{program}, strings.Fields(`--unshare-all --die-with-parent --new-session
		--ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64
		--proc /proc --dev /dev --tmpfs /tmp`), argv)
}

// nsjail returns the command line that runs argv under a short filter, or nil where nsjail is not
// on PATH. It also says whether the line has memory, pids and cpu cgroups.
func nsjail(argv ...string) (line []string, limited bool) {
	program, err := exec.LookPath("nsjail")
	if err != nil {
		return nil, false
	}
	line = []string{program, "--mode", "o", "--really_quiet", "--tmpfsmount", "/tmp", "--bindmount", "/dev/null",
		"--seccomp_string", "ERRNO(1) { ptrace, keyctl, add_key, request_key, bpf, mount, unshare } DEFAULT ALLOW"}
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if _, err := os.Stat(dir); err == nil {
			line = append(line, "--bindmount_ro", dir)
		}
	}
	limits := nsjailLimits()
	return slices.Concat(line, limits, []string{"--"}, argv), limits != nil
}

// nsjailLimits gives jail's default limits as flags for cgroups beneath our own, if we may make
// them. It offers only v1: on v2 nsjail would reconfigure the cgroup that we are in.
func nsjailLimits() []string {
	data, _ := os.ReadFile("/proc/self/cgroup")
	own := map[string]string{}
	for line := range strings.Lines(string(data)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for controller := range strings.SplitSeq(fields[1], ",") {
			own[controller] = fields[2]
		}
	}
	flags := []string{"--cgroup_mem_max", "2147483648", "--cgroup_pids_max", "512", "--cgroup_cpu_ms_per_sec", "2000"}
	for controller, flag := range map[string]string{"memory": "mem", "pids": "pids", "cpu": "cpu"} {
		dir := filepath.Join("/sys/fs/cgroup", controller, own[controller])
		if own[controller] == "" || unix.Access(dir, unix.W_OK) != nil {
			return nil
		}
		flags = append(flags, "--cgroup_"+flag+"_mount", dir, "--cgroup_"+flag+"_parent", ".")
	}
	return flags
}
