package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/rootfs"
)

// maxShares keeps the plan's descriptors within one message.
const maxShares = 200

// AddShares adds those of --ro and --rw.
func (e *Editor) AddShares() error {
	for _, share := range e.Request.ReadOnly {
		if err := e.addShare("--ro", share, rootfs.Entry{Kind: rootfs.Share}); err != nil {
			return err
		}
	}
	for _, share := range e.Request.Writable {
		if err := e.addShare("--rw", share, rootfs.Entry{Kind: rootfs.Share, Writable: true}); err != nil {
			return err
		}
	}
	return nil
}

// addShare completes entry with a share's source and target, and adds it. flag is for errors.
func (e *Editor) addShare(flag string, share Share, entry rootfs.Entry) (err error) {
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("%s %s: %w", flag, share.Source, fmt.Errorf(format, args...))
	}
	if len(e.shares) == maxShares {
		return refuse("that is more than %d shares; share a folder that holds several", maxShares)
	}
	if entry.Source, err = rootfs.Resolve(share.Source); err != nil {
		return refuse("%w; name a file or folder that you can reach", errors.Unwrap(err))
	}
	if kind := entry.Source.Mode & unix.S_IFMT; kind != unix.S_IFDIR && kind != unix.S_IFREG {
		return refuse("only files and folders can be shared, and this is a device, socket or pipe")
	}
	entry.Dir = entry.Source.IsDir()
	entry.Path = hostfs.From(plan.WorkDir, share.Target)
	if share.Target == "" {
		if entry.Path, err = filepath.Abs(share.Source); err != nil {
			return refuse("%w", err)
		}
	}
	if entry.Path == "/" && entry.Source.Path == "/" && entry.Kind == rootfs.Share {
		return e.shareWholeHost(flag, entry)
	}
	if entry.Path == "/" || entry.Path == "/dev" || rootfs.Within(entry.Path, "/proc") {
		return refuse("it would cover the sandbox's own %s; give it another place, as in %s %s:/host", entry.Path, flag, share.Source)
	}
	for _, other := range e.shares {
		if other.Path == entry.Path && other != entry {
			return refuse("%s is already a share of %s; drop one, or give it another place with SRC:DST", entry.Path, other.Source.Path)
		}
	}
	if !slices.Contains(e.shares, entry) {
		e.shares = append(e.shares, entry)
		slices.SortStableFunc(e.shares, outermostFirst)
	}
	return nil
}

func outermostFirst(a, b rootfs.Entry) int { return cmp.Compare(len(a.Path), len(b.Path)) }

// shareWholeHost replaces a share of / at /, which would cover the
// sandbox's own folders: it shares each of the host's other top-level names.
func (e *Editor) shareWholeHost(flag string, kind rootfs.Entry) error {
	if !e.Request.AllowSecrets {
		return errors.New(flag + " /: that is the whole host; share only the folder that the program needs, or add --allow-secrets")
	}
	entries, err := os.ReadDir("/")
	if err != nil {
		return fmt.Errorf("%s /: %w", flag, err)
	}
	for _, entry := range entries {
		name := "/" + entry.Name()
		// Links such as /bin come with the system folders, and /sys describes another network.
		if !entry.IsDir() && !entry.Type().IsRegular() || slices.Contains([]string{"/dev", "/proc", "/sys", plan.WorkDir}, name) {
			continue
		}
		if err := e.addShare(flag, Share{Source: name}, kind); err != nil {
			return err
		}
	}
	return nil
}

// moveCoveredHomes points HOME and TMPDIR at scratch space when a share of the
// host's /home, or a read-only one of its /tmp, has taken their place.
func (e *Editor) moveCoveredHomes() {
	if share := e.ShareAt(plan.HomeDir); share != nil && share.Path == "/home" {
		e.Plan.SetEnv("HOME", plan.WorkDir)
	}
	if share := e.ShareAt("/tmp"); share != nil && !share.Writable {
		e.Plan.SetEnv("TMPDIR", "/dev/shm")
	}
}

// AddToolchain shares a host path read-only at its own place.
func (e *Editor) AddToolchain(name string) error {
	e.toolchains = append(e.toolchains, name)
	return e.addShare("--ro", Share{Source: name}, rootfs.Entry{Kind: rootfs.Share})
}

func (e *Editor) HideInToolchain(name string) { e.toolMasks = append(e.toolMasks, name) }

// AddSymlink shows a host symlink that leads to a toolchain, unless a share brought it along.
func (e *Editor) AddSymlink(link rootfs.Entry) error {
	if e.ShareAt(link.Path) != nil {
		return nil
	}
	beneath := func(share rootfs.Entry) bool { return rootfs.Within(share.Path, link.Path) }
	if link.Path != "/home" && link.Path != "/tmp" && !slices.ContainsFunc(e.shares, beneath) {
		e.shares = append(e.shares, link)
		return nil
	}
	// The sandbox needs a folder there, so what the symlink leads to shows twice.
	target := hostfs.ResolveExisting(link.Path)
	for _, share := range e.Shares() {
		place := link.Path + strings.TrimPrefix(share.Path, target)
		if share.Kind == rootfs.Share && rootfs.Within(share.Path, target) && e.ShareAt(place) == nil {
			if err := e.addShare("--tool", Share{share.Source.Path, place}, rootfs.Entry{Kind: rootfs.Share}); err != nil {
				return err
			}
		}
	}
	return nil
}
