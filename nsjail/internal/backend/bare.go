package backend

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/identity"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
	"github.com/jail/jail/seccomp"
)

// bare has no namespaces. The program sees the host's own tree, of which
// Landlock lets it open what the plan would have mounted, and a temporary
// folder stands in for the scratch space. What that cannot do is refused here,
// and what it leaves open is listed as unconfined.
type bare struct{}

func (bare) Features() option.Features { return option.Basics | option.Scan | option.Syscalls }

func (bare) Refuse(flag string) error {
	return errors.New(flag + " needs namespaces; drop it, or drop --without namespaces")
}

// bareExtras are what the C library and runtimes read, in place of the
// generated /etc and the fresh /proc.
var bareExtras = []string{
	"/etc/passwd", "/etc/group", "/etc/nsswitch.conf",
	"/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/sys/vm",
}

func (bare) Amend(b *plan.Builder, editor *mounts.Editor) error {
	var rules []landlock.Rule
	for _, name := range bareExtras {
		if !editor.HidesPartOf(name) {
			rules = append(rules, landlock.Rule{Path: name, Access: landlock.Read})
		}
	}
	for _, entry := range editor.Entries() {
		if err := checkBareEntry(entry, editor.Shares(), b.Identity); err != nil {
			return fmt.Errorf("--without namespaces: %w", err)
		}
		// The host's /dev/tty, /dev/pts and /proc are not the program's own.
		if entry.Kind == rootfs.System || entry.Kind == rootfs.Share || entry.Kind == rootfs.Device && entry.Path != "/dev/tty" {
			rules = append(rules, landlock.Rule{Path: entry.Path, Access: mounts.AccessTo(entry)})
		}
	}
	// The ID is in the log before the folder is made, so the name has a part that nobody can foresee.
	temporary, err := hostfs.Abs(os.TempDir())
	if err != nil {
		return err
	}
	b.Setup.BareStage = path.Join(temporary, fmt.Sprintf("jail-%s-%d", b.ID, rand.Uint32()))
	scratch := path.Join(b.Setup.BareStage, "scratch")
	b.BareScratch = hostfs.ResolveExisting(scratch)
	if mount := editor.MountAt(b.Spawn.Dir); mount != nil && mount.Kind == rootfs.Scratch {
		b.Spawn.Dir = scratch + b.Spawn.Dir
	}
	b.SetEnv("HOME", scratch+plan.HomeDir)
	b.SetEnv("TMPDIR", scratch+"/tmp")
	if !b.NoLandlock {
		b.Setup.Landlock = &landlock.Policy{Rules: append(rules, landlock.Rule{Path: scratch, Access: landlock.Write})}
	}
	if !b.NoSeccomp {
		b.Spawn.Guard = seccomp.HostGuard()
	}
	b.Setup.ID, b.Limits.Disk = b.Identity.UID, plan.ByNothing
	listUnconfined(b)
	return nil
}

func checkBareEntry(entry rootfs.Entry, shares []rootfs.Entry, id identity.Identity) error {
	switch entry.Kind {
	case rootfs.Share:
		if source, err := rootfs.Resolve(entry.Path); err != nil || source.Path != entry.Source.Path {
			return fmt.Errorf("%s cannot be shown at %s; drop the :DST", entry.Source.Path, entry.Path)
		}
		for _, outer := range shares {
			if outer.Writable && !entry.Writable && rootfs.Within(entry.Source.Path, outer.Source.Path) {
				return fmt.Errorf("%s cannot be read-only inside the writable %s; share them side by side", entry.Path, outer.Path)
			}
		}
		if id.RemapRoot && !identity.OpenToAll(entry.Source, entry.Writable) {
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

func listUnconfined(b *plan.Builder) {
	abi, _ := landlock.ABI()
	if b.NoLandlock {
		abi = 0
		b.Unconfine("every host file that the user can open")
	}
	if b.NoSeccomp {
		b.Unconfine("the network, host sockets and System V IPC")
	}
	b.Unconfine("host files can be tested for and watched, and the user's own can have their mode, times and attributes changed")
	b.Unconfine("--disk bounds each file, not their sum")
	if abi < 6 {
		b.Unconfine("the user's other processes can be signalled, and so can the one that ends this tree")
	}
}

func (bare) Create(init *Init, p *plan.Plan, handles *sandbox.Handles, recorder *sandbox.Recorder) (sandbox.Sandbox, error) {
	stage := p.Setup.BareStage
	if err := os.Mkdir(stage, 0o700); err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder that you can write", err)
	}
	// The layout is that of a stage.
	scratch := path.Join(stage, "scratch")
	for _, dir := range []string{stage, scratch, scratch + "/home", scratch + plan.HomeDir, scratch + plan.WorkDir, scratch + "/tmp"} {
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.Lchown(dir, p.Identity.UID, p.Identity.GID)); err != nil {
			return nil, errors.Join(err, workspace.Remove(stage))
		}
	}
	s, err := create(init, p, handles, recorder)
	return bareSandbox{s}, err
}

type bareSandbox struct{ *nativeSandbox }

func (s bareSandbox) Close() {
	s.limiter.KillGroup() // in case the program killed the process that ends the tree
	s.nativeSandbox.Close()
	_ = workspace.Remove(s.plan.Setup.BareStage)
}
