package nsjail

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/pid1"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// A bare run has no namespaces. The program sees the host's own tree, of which
// Landlock lets it open what the plan would have mounted, and a temporary
// folder stands in for the scratch space. What that cannot do is refused here,
// and what it leaves open is listed in Layers.Unconfined.

// bareExtras are what the C library and runtimes read, in place of the
// generated /etc and the fresh /proc.
var bareExtras = []string{
	"/etc/passwd", "/etc/group", "/etc/nsswitch.conf",
	"/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/sys/vm", "/sys/devices/system/cpu",
}

func (s *spec) checkBare() error {
	p := s.policy
	for flag, used := range map[string]bool{
		"--out": p.OutDir != "", "--cow": len(p.CopyOnWrite) > 0, "--image": p.Image != "", "--session": p.Session != "",
		"--trace": p.Trace, "--isolation": p.Isolation != "" && p.Isolation != "native",
		"--allow-host": len(p.AllowHosts) > 0, "--add-host": len(p.AddHosts) > 0, "--publish": len(p.Publish) > 0,
		"--allow-package": len(p.AllowPackages)+len(p.PackageFiles) > 0,
	} {
		if used {
			return errors.New(flag + " needs namespaces; drop it, or drop --without namespaces")
		}
	}
	return nil
}

// resolveBare restates a finished plan for a run with no namespaces.
func (s *spec) resolveBare() error {
	if !s.waives(Namespaces) {
		return nil
	}
	var rules []landlock.Rule
	for _, name := range bareExtras {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(s.guards.named)), func(hidden string) bool { return overlaps(hidden, name) }) {
			rules = append(rules, landlock.Rule{Path: name, Access: landlock.Read})
		}
	}
	for _, entry := range s.setup.Root.Entries {
		if err := s.checkBareEntry(entry); err != nil {
			return fmt.Errorf("--without namespaces: %w", err)
		}
		// The host's /dev/tty, /dev/pts and /proc are not the program's own.
		if entry.Kind == rootfs.System || entry.Kind == rootfs.Share || entry.Kind == rootfs.Device && entry.Path != "/dev/tty" {
			rules = append(rules, landlock.Rule{Path: entry.Path, Access: accessTo(entry)})
		}
	}
	if s.setup.Landlock != nil {
		s.setup.Landlock.Rules = rules
	}
	if !s.waives(Seccomp) {
		s.spawn.Guard = seccomp.HostGuard()
	}
	s.setup.ID = s.identity.uid
	s.stateBare()
	s.onPrepare = slices.Insert(s.onPrepare, 0, (*run).makeBareScratch)
	return nil
}

func (s *spec) checkBareEntry(entry rootfs.Entry) error {
	switch entry.Kind {
	case rootfs.Share:
		if source, err := rootfs.Resolve(entry.Path); err != nil || source.Path != entry.Source.Path {
			return fmt.Errorf("%s cannot be shown at %s; drop the :DST", entry.Source.Path, entry.Path)
		}
		for _, outer := range s.shares {
			if outer.Writable && !entry.Writable && rootfs.Within(entry.Source.Path, outer.Source.Path) {
				return fmt.Errorf("%s cannot be read-only inside the writable %s; share them side by side", entry.Path, outer.Path)
			}
		}
		if s.identity.stranger && !openToAll(entry.Source, entry.Writable) {
			return fmt.Errorf("root's program runs as an unprivileged user, who cannot use %s; run jail as an ordinary user, or copy it with --in", entry.Path)
		}
	case rootfs.Mask:
		if _, err := os.Stat(entry.Path); !rootfs.Within(entry.Path, "/proc") && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("%s cannot be hidden; share a narrower folder, copy it with --in, or show it with --allow-secrets", entry.Path)
		}
	case rootfs.Pin:
		if !entry.Writable {
			return fmt.Errorf("%s cannot be kept read-only; share a folder that does not hold it", entry.Path)
		}
	}
	return nil
}

func (s *spec) stateBare() {
	abi, _ := landlock.ABI()
	if s.waives(Landlock) {
		abi = 0
		s.unconfine("every host file that the user can open")
	}
	if s.waives(Seccomp) {
		s.unconfine("the network, host sockets and System V IPC")
	}
	s.unconfine("host files can be tested for and watched, and the user's own can have their mode, times and attributes changed")
	s.unconfine("--disk bounds each file, not their sum")
	if abi < 6 {
		s.unconfine("the user's other processes can be signalled, and so can the one that ends this tree")
	}
}

func (s *spec) unconfine(what string) {
	if !slices.Contains(s.unconfined, what) {
		s.unconfined = append(s.unconfined, what)
	}
}

// makeBareScratch makes the temporary folder, laid out as a stage is, and
// points the working folder and the environment into it.
func (r *run) makeBareScratch() error {
	stage, err := os.MkdirTemp("", "jail-"+r.result.ID+"-")
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder that you can write", err)
	}
	r.atClose(func() { pid1.RemoveScratch(stage) })
	r.setup.BareStage = stage
	scratch := path.Join(stage, "scratch")
	for _, dir := range []string{stage, scratch, scratch + "/home", scratch + homeDir, scratch + workDir, scratch + "/tmp"} {
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.Lchown(dir, r.identity.uid, r.identity.gid)); err != nil {
			return err
		}
	}
	if r.setup.Landlock != nil {
		r.setup.Landlock.Rules = append(r.setup.Landlock.Rules, landlock.Rule{Path: scratch, Access: landlock.Write})
	}
	if holder := rootfs.Holder(r.setup.Root.Entries, r.spawn.Dir); holder != nil && holder.Kind == rootfs.Scratch {
		r.spawn.Dir = scratch + r.spawn.Dir
	}
	for name, dir := range map[string]string{"HOME": homeDir, "TMPDIR": "/tmp"} {
		if !r.setsVariable(name) {
			r.setEnv(name, scratch+dir)
		}
	}
	return nil
}

// hostTasks counts a user's processes and threads, all of which RLIMIT_NPROC
// charges to a program that has no user namespace.
func hostTasks(uid int) (count int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		var stat unix.Stat_t
		if _, err := strconv.Atoi(entry.Name()); err == nil && unix.Stat("/proc/"+entry.Name()+"/task", &stat) == nil && int(stat.Uid) == uid {
			count += int(stat.Nlink) - 2
		}
	}
	return count
}

// bareScratch is the scratch folder by the name that the kernel gives it, or "" where there are namespaces.
func (s *spec) bareScratch() string {
	if !s.setup.Bare {
		return ""
	}
	return resolveLoosely(s.setup.BareStage) + "/scratch"
}
