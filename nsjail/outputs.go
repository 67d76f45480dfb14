package nsjail

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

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
	dir, err := hostPath(s.policy.OutDir)
	if err != nil {
		return err
	}
	if objection := outputObjection(dir); objection != "" && !s.policy.AllowSecrets {
		return fmt.Errorf("--out %s: %s %s; name a folder for the outputs alone, or add --allow-secrets", s.policy.OutDir, dir, objection)
	}
	if holder := rootfs.Holder(s.shares, outDir); holder != nil {
		return fmt.Errorf("--out %s: %s is already a share of %s; give that another place with SRC:DST", s.policy.OutDir, outDir, holder.Source.Path)
	}
	s.guards.outDir = resolveLoosely(dir)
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
		// By the names that they have now, since the host may rename the folder during the run.
		protected := r.keptFromOutputs(r.guards.outDir)
		r.atEnd(func() {
			for _, name := range r.logFiles() { // another run may have rotated it
				protected[name] = true
			}
			r.bringBack(to, protected)
		})
		return nil
	})
	return nil
}

func (r *run) bringBack(to *os.File, protected map[string]bool) {
	leftBehind, err := workspace.Export{
		Base: r.ready.Stage, Path: rootfs.ScratchPath(outDir), Name: outDir, To: to, MaxBytes: r.limits.DiskBytes,
		Protected: func(name string) bool { return hasAbove(protected, path.Join(r.guards.outDir, name)) },
		Done: func(name string, size int64, sha256 string) {
			r.result.Outputs = append(r.result.Outputs, Output{path.Join(to.Name(), name), size, sha256})
		},
	}.Run()
	if r.reportAll(leftBehind); err != nil {
		r.lose(fmt.Errorf("--out %s: %w", r.policy.OutDir, err))
	}
}

// outputObjection says what makes a folder, which may not exist yet, unfit for outputs.
func outputObjection(dir string) string {
	source, err := rootfs.Resolve(dir)
	if err != nil {
		source.Path = resolveLoosely(dir)
	}
	if slices.Contains(strings.Split(source.Path, "/"), ".git") {
		return "is where git keeps its hooks and configuration"
	}
	return findSensitivePlaces().objection(source)
}

// keptFromOutputs lists what outputs must not replace in a resolved folder:
// all that a writable share of it would have hidden or kept read-only.
func (s *spec) keptFromOutputs(dir string) map[string]bool {
	protected := map[string]bool{}
	maps.Copy(protected, s.guards.secrets)
	maps.Copy(protected, s.guards.gitControls)
	// One that holds the folder itself was found in some other share, and the caller has named it.
	maps.DeleteFunc(protected, func(name string, _ bool) bool { return rootfs.Within(dir, name) })
	maps.Copy(protected, s.guards.state)
	for _, name := range slices.Concat(s.protectedPaths(), s.logFiles()) {
		protected[name] = true
	}
	return protected
}
