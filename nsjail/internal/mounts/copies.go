package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/rootfs"
)

// AddCopies plans --cow, --in and --out, which all go through the scratch space.
func (e *Editor) AddCopies() error {
	if e.Request.Keep && len(e.Request.Inputs)+len(e.Request.CopyOnWrite) == 0 {
		return errors.New("--keep holds the changes to a --cow share or an --in copy, and there is none; add --cow DIR")
	}
	e.Plan.Setup.SendStage = true
	if err := e.addOverlays(); err != nil {
		return err
	}
	for _, share := range e.Request.Inputs {
		if err := e.addInput(share); err != nil {
			return fmt.Errorf("--in %s: %w", share.Source, err)
		}
	}
	if e.Request.OutDir != "" {
		if err := e.addOutDir(); err != nil {
			return err
		}
	}
	if e.Request.Keep {
		e.Plan.Note("changes are kept for jailctl diff, apply and discard")
	}
	return nil
}

func (e *Editor) addInput(share Share) error {
	source, err := rootfs.Resolve(share.Source)
	if err != nil {
		return fmt.Errorf("%w; name a file or folder that you can read", errors.Unwrap(err))
	}
	if !source.IsDir() && source.Mode&unix.S_IFMT != unix.S_IFREG {
		return errors.New("only files and folders can be copied, and this is a device, socket or pipe; save it to a file, or use standard input")
	}
	absolute, err := filepath.Abs(share.Source)
	if err != nil {
		return err
	}
	place := hostfs.From(plan.WorkDir, cmp.Or(share.Target, path.Base(absolute)))
	if !rootfs.Within(place, plan.WorkDir) || place == plan.WorkDir && !source.IsDir() {
		return fmt.Errorf("a copy goes under %s, and %s is not there; give it a plain name, as in --in %s:data", plan.WorkDir, place, share.Source)
	}
	if mount := e.ShareAt(place); mount != nil {
		return fmt.Errorf("%s lies in the share of %s, where nothing is ever made; give one of them another place", place, mount.Source.Path)
	}
	for _, other := range e.inputs {
		switch {
		case other.Place == place && other.Source == source:
			return nil
		case other.Place == place, !other.Source.IsDir() && rootfs.Within(place, other.Place), !source.IsDir() && rootfs.Within(other.Place, place):
			return fmt.Errorf("%s is already a copy of %s; give it another name with SRC:NAME", other.Place, other.Source.Path)
		}
	}
	e.inputs = append(e.inputs, &Tree{Source: source, Place: place, Input: true})
	e.Plan.Note(place + " is a private copy of " + source.Path)
	return nil
}

func (e *Editor) addOutDir() error {
	dir, err := hostfs.Abs(e.Request.OutDir)
	if err != nil {
		return err
	}
	if objection := outputObjection(dir); objection != "" && !e.Request.AllowSecrets {
		return fmt.Errorf("--out %s: %s %s; name a folder for the outputs alone, or add --allow-secrets", e.Request.OutDir, dir, objection)
	}
	if mount := e.ShareAt(plan.OutDir); mount != nil {
		return fmt.Errorf("--out %s: %s is already a share of %s; give that another place with SRC:DST", e.Request.OutDir, plan.OutDir, mount.Source.Path)
	}
	e.outDir = hostfs.ResolveExisting(dir)
	e.shares = slices.Insert(e.shares, 0, rootfs.Entry{Kind: rootfs.Scratch, Path: plan.OutDir, Dir: true, Writable: true})
	e.Plan.Note("regular files and folders left in " + plan.OutDir + " come back to " + dir)
	return nil
}

// outputObjection says what makes a folder, which may not exist yet, unfit for outputs.
func outputObjection(dir string) string {
	source, err := rootfs.Resolve(dir)
	if err != nil {
		source.Path = hostfs.ResolveExisting(dir)
	}
	if slices.Contains(strings.Split(source.Path, "/"), ".git") {
		return "is where git keeps its hooks and configuration"
	}
	return FindSensitive().Objection(source)
}

// CheckFiles checks the names of the files that the caller gives as text.
func (e *Editor) CheckFiles(names []string) error {
	const maxGivenFiles = 10_000
	if len(names) > maxGivenFiles {
		return fmt.Errorf("%d files are more than the limit of %d; share a folder instead", len(names), maxGivenFiles)
	}
	for _, name := range names {
		if !filepath.IsLocal(name) || path.Clean(name) == "." || strings.HasSuffix(name, "/") || strings.Contains(name, "\x00") || len(name) >= unix.PathMax {
			return fmt.Errorf("the file name %.200q does not name a file beneath %s; write a relative one like src/main.py", name, plan.WorkDir)
		}
		if mount := e.MountAt(path.Join(plan.WorkDir, name)); mount.Kind != rootfs.Scratch {
			return fmt.Errorf("the file %q would be hidden by the share at %s; rename one of them", name, mount.Path)
		}
	}
	e.Plan.Note(fmt.Sprintf("%d given files are written to %s", len(names), plan.WorkDir))
	e.Plan.Setup.SendStage = true
	return nil
}
