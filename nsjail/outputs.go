package nsjail

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/rootfs/workspace"
)

const outDir = "/out"

// An Output is a file that came back from /out.
type Output struct {
	// Path is where the file now is on the host.
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

func (s *spec) resolveOutputs() error {
	if s.policy.OutDir == "" {
		return nil
	}
	dir, err := filepath.Abs(s.policy.OutDir)
	if err != nil {
		return err
	}
	if holder := rootfs.Holder(s.shares, outDir); holder != nil {
		return fmt.Errorf("--out %s: %s is already a share of %s; give that another place with SRC:DST", s.policy.OutDir, outDir, holder.Source.Path)
	}
	s.shares = slices.Insert(s.shares, 0, rootfs.Entry{Kind: rootfs.Scratch, Path: outDir, Dir: true, Writable: true})
	s.notes = append(s.notes, "regular files and folders left in "+outDir+" come back to "+dir)

	// Opened before the run, so that a bad path costs nothing and the program cannot redirect it.
	var to *os.File
	s.onPrepare = append(s.onPrepare, func(r *run) (err error) {
		if err = os.MkdirAll(dir, 0o777); err == nil {
			err = unix.Access(dir, unix.W_OK|unix.X_OK)
		}
		if err == nil {
			to, err = os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
		}
		if err != nil {
			return fmt.Errorf("--out %s: %w; name a folder that you can write", s.policy.OutDir, err)
		}
		r.atClose(func() { to.Close() })
		return nil
	})
	s.onReady = append(s.onReady, func(r *run) error {
		if r.ready.Stage == nil {
			return errors.New("--out does not work at this isolation level; use --rw")
		}
		r.atEnd(func() { r.bringBack(to) })
		return nil
	})
	return nil
}

func (r *run) bringBack(to *os.File) {
	resolved, _ := rootfs.Resolve(fmt.Sprint("/proc/self/fd/", to.Fd()))
	launchers := r.cmd.launcherPaths()
	leftBehind, err := workspace.Export{
		Base: r.ready.Stage, Path: rootfs.ScratchPath(outDir), Name: outDir, To: to, MaxBytes: r.limits.DiskBytes,
		Protected: func(name string) bool { return slices.Contains(launchers, path.Join(resolved.Path, name)) },
		Done: func(name string, size int64, sha256 string) {
			r.result.Outputs = append(r.result.Outputs, Output{path.Join(to.Name(), name), size, sha256})
		},
	}.Run()
	if r.reportAll(leftBehind); err != nil {
		r.lose(fmt.Errorf("--out %s: %w", r.policy.OutDir, err))
	}
}

// launcherPaths lists the programs that run unconfined next time, and the
// names beside them that would be trusted.
func (c *Cmd) launcherPaths() (paths []string) {
	for _, program := range []string{ownProgram, c.Launcher, c.Helper} {
		source, err := rootfs.Resolve(program)
		if err != nil {
			continue
		}
		paths = append(paths, source.Path)
		for _, name := range []string{launcherName, helperName} {
			sibling := path.Join(path.Dir(source.Path), name)
			paths = append(paths, sibling)
			if target, err := rootfs.Resolve(sibling); err == nil {
				paths = append(paths, target.Path)
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
