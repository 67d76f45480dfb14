package nsjail

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/image"
)

// buildCapabilities let a package manager treat the image's files as root
// would. They count only for files of the one mapped id.
const buildCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID

// BuildImage is like [Cmd.Run], but the root, which is Policy.Image, is
// writable, and the program is uid 0 inside and no more privileged outside.
// If it exits with 0, the changed root is stored as the image name.
// Policy.Image itself never changes. It needs jailctl: see Cmd.Helper.
func (c *Cmd) BuildImage(name string) (*Result, error) {
	if c.run != nil {
		return nil, errUsed
	}
	changes, err := c.beginBuild(name)
	if err != nil {
		return Refusal(err), err
	}
	defer changes.Close()
	// Holding the base through the run alone would let it go before it is copied.
	var release func()
	base, err := image.Store(path.Join(changes.Root, "../../..")).Find(c.Policy.Image)
	if err == nil {
		release, err = base.Hold()
	}
	if err != nil {
		return Refusal(err), err
	}
	defer release()

	c.changes = changes.Root
	result, err := c.Run()
	if err != nil || result.ExitCode != 0 {
		return result, err
	}
	if err = c.keepChanges(name, base); err != nil {
		result.fail(err)
	}
	return result, err
}

// beginBuild makes the folders that an overlay needs, in a draft so that they
// are swept if we die.
func (c *Cmd) beginBuild(name string) (*image.Draft, error) {
	if p := c.Policy; p.Image == "" || p.Session != "" || cmp.Or(p.Isolation, "native") != "native" {
		return nil, errors.New("building an image needs a base image, native isolation and no session")
	}
	if _, err := c.helperPath("building an image"); err != nil {
		return nil, err
	}
	if err := image.CheckName(name); err != nil {
		return nil, err
	}
	store, err := state.Images.Make()
	if err != nil {
		return nil, err
	}
	changes, err := image.Store(store).NewDraft()
	if err != nil {
		return nil, err
	}
	upper := changes.Root + "/upper"
	if err := errors.Join(os.Mkdir(upper, 0o755), os.Chmod(upper, 0o755), os.Mkdir(changes.Root+"/work", 0o700)); err != nil {
		return nil, errors.Join(err, changes.Close())
	}
	return changes, nil
}

func (c *Cmd) keepChanges(name string, base *image.Image) error {
	if mounted, err := rootfs.Resolve(base.Root); err != nil || mounted.Path != c.run.setup.Root.Base.Path {
		return errors.New("the image " + base.Name + " was replaced as the build began; run again")
	}
	info := image.Info{Name: name, Source: "a build on " + base.Name, Env: base.Env, WorkingDir: base.WorkingDir}
	text, err := json.Marshal(info)
	if err != nil {
		return err
	}
	// What the sandbox itself put in the root stays out, even if the program touched it.
	args := []string{base.Root, c.changes + "/upper", "/dev"}
	for _, entry := range c.run.setup.Root.Entries {
		args = append(args, entry.Path)
	}
	_, err = c.askHelper("store the image", text, "image-keep", args...)
	return err
}

func (s *spec) resolveBuild(base *image.Image) (err error) {
	root := &s.setup.Root
	if root.Upper, err = rootfs.Resolve(s.cmd.changes); err != nil {
		return err
	}
	s.setup.ID, s.spawn.Capabilities = 0, buildCapabilities
	if !s.setsVariable("USER") {
		s.setEnv("USER", "root")
	}
	// Packages add to the image's own.
	root.Entries = slices.DeleteFunc(root.Entries, func(entry rootfs.Entry) bool {
		return entry.Kind == rootfs.File && slices.Contains([]string{"/etc/passwd", "/etc/group", "/etc/nsswitch.conf"}, entry.Path)
	})
	const aptSettings = "/etc/apt/apt.conf.d"
	if dir, _ := base.Follow(aptSettings, nil); dir == aptSettings && s.imageHas(dir) {
		// apt would download as a user of its own, and there is no other.
		root.Entries = slices.Insert(root.Entries, 0, rootfs.Entry{Kind: rootfs.File, Path: dir + "/00jail-build", Text: "APT::Sandbox::User \"root\";\n"})
	}
	s.unconfined = append(s.unconfined, "writes to the image being built, which --disk does not bound")
	s.onPrepare = append(s.onPrepare, func(r *run) (err error) {
		r.spawn.Guard, err = withIdleChown(r.spawn.Guard)
		return err
	})
	return nil
}

// withIdleChown puts before a filter, which may be nil, rules under which
// chown succeeds and does nothing. Only one id is mapped, so giving a file away
// would fail, and dpkg with it.
func withIdleChown(filter []byte) ([]byte, error) {
	const (
		load, equal, answer     = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		numberAt, archAt        = 0, 4
		amd64Chown, amd64Lchown = 92, 94
	)
	arch, calls := uint32(unix.AUDIT_ARCH_AARCH64), []uint32{unix.SYS_FCHOWN, unix.SYS_FCHOWNAT}
	if runtime.GOARCH == "amd64" {
		arch, calls = unix.AUDIT_ARCH_X86_64, append(calls, amd64Chown, amd64Lchown)
	}
	rules := []unix.SockFilter{{Code: load, K: archAt}, {Code: equal, K: arch, Jf: uint8(1 + 2*len(calls))}, {Code: load, K: numberAt}}
	for _, call := range calls {
		rules = append(rules, unix.SockFilter{Code: equal, K: call, Jf: 1}, unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ERRNO})
	}
	if filter == nil {
		rules = append(rules, unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ALLOW})
	}
	head, err := binary.Append(nil, binary.NativeEndian, rules)
	return append(head, filter...), err
}
