package workspace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/rootfs/git"
)

// These bound the changes of one tree, by count and by the bytes of their names and symlink targets.
const (
	maxChanges     = 1_000_000
	maxChangeBytes = 64 << 20
)

var (
	errTooManyChanges = errors.New("it is past the first " + strconv.Itoa(maxChanges) + " changes, or " + strconv.Itoa(maxChangeBytes>>20) + " MiB of names")
	errHidden         = errors.New("the host has a hidden file of that name; show it with --allow-secrets")
)

// A comparison finds how the sandbox's version of a tree differs from the source.
// Of an overlay it reads only the upper layer, and the host's files of the same names.
type comparison struct {
	*Tree
	began int64
	live  bool
	// excludesFile is [Run.ExcludesFile].
	excludesFile func(gitDir, commonDir string) string
	keeper       *Keeper
	cuts         cuts
	each         func(root string, change Change)

	// folder is where host is now. host is nil if it has gone.
	folder string
	host   *entry
	// prefix is the name of a source that is one file.
	prefix string

	// waiting are the added folders above the path being compared that are not yet listed.
	waiting          []Change
	count, nameBytes int
	omitted          omissions
	withheld         []string
	incomplete       bool
	failure          error
	// beneathMoved says that the folder being compared may not be the one that the program saw.
	beneathMoved bool
	// skipped counts the names met so far that are no part of the tree.
	skipped int

	// excluded and the tree's ignore rules say what is left out. marks are for [Change.Ignored].
	excluded *git.Patterns
	marks    *ignoreRules
	leftOut  LeftOut
	// beneathLeftOut says that all of the folder being compared is left out. beneathReplaced
	// says that none of it may be, since it must go to make way for a file.
	beneathLeftOut, beneathReplaced bool
}

func (c *comparison) run() (err error) {
	c.folder = c.locate()
	if err := c.readRules(); err != nil {
		return err
	}
	if c.isOneFile() {
		c.prefix = filepath.Base(c.Source)
	}
	if c.host, err = onHost(c.folder); err == nil {
		defer c.host.close()
	} else if c.copied == nil && (c.keeper == nil || !c.keeper.inPlace()) {
		return fmt.Errorf("open %s: %w", c.folder, err)
	}
	c.keeper.open(Changes{Root: Text(c.folder), Anchor: &c.root, Git: c.Git, Changes: []Change{}})
	err = visitWith(c.open, int(c.Base.Fd()), c.Path, func(top *entry) error {
		if c.isOneFile() {
			return c.compare(top, "", true)
		}
		return c.compareWithin(top, "", c.host != nil || c.copied != nil, c.copied != nil)
	})
	end := treeEnd{Incomplete: c.incomplete, KnowsIgnored: c.knowsIgnored()}
	if c.leftOut.Count > 0 {
		end.LeftOut = &c.leftOut
	}
	return errors.Join(err, c.failure, c.keeper.endTree(end))
}

func (c *comparison) open(dir int, name string) (*entry, error) {
	if c.live {
		return beneath(dir, name)
	}
	return openUntrusted(dir, name)
}

// list passes on the waiting folders and then changes. They are streamed, so the whole list is never in memory.
func (c *comparison) list(changes ...Change) {
	for _, change := range append(c.waiting, changes...) {
		c.count++
		c.nameBytes += len(change.Path)
		if change.New != nil {
			c.nameBytes += len(change.New.Target)
		}
		if change.Held != "" && len(c.withheld) < maxOmissions {
			c.withheld = append(c.withheld, join(c.folder, string(change.Path))+" is held back: "+change.Held)
		}
		c.keeper.add(change)
		c.each(c.folder, change)
	}
	c.waiting = nil
}

// compareWithin compares what two folders hold. now is nil, or no folder, if
// the folder has gone. whole says that now hides whatever it does not hold.
func (c *comparison) compareWithin(now *entry, path string, wasFolder, whole bool) (err error) {
	var names, oldNames []string
	isFolder := now != nil && now.kind() == Folder
	if isFolder {
		if names, err = now.names(); c.live && cause(err) == unix.ENOENT {
			return nil // the program has just removed it
		} else if err != nil {
			return err
		}
	}
	whole = whole || !isFolder || overlayMark(now, "opaque") == "y"
	if whole && wasFolder {
		if oldNames, err = c.oldNames(path); err != nil {
			return err
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, oldNames)))) {
		inner := join(path, name)
		if c.Skip[inner] {
			c.skipped++
			if c.copied != nil && slices.Contains(c.Hidden, join(c.Source, inner)) && slices.Contains(names, name) {
				c.omitted.add(join(c.Source, inner), errHidden)
			}
			continue
		}
		var child *entry
		var err error
		if _, present := slices.BinarySearch(names, name); present {
			child, err = c.open(now.fd, name)
		}
		if c.live && err == unix.ENOENT {
			continue // the program has just removed it
		} else if err == nil {
			err = c.compare(child, inner, whole)
		}
		if child != nil {
			child.close()
		}
		if err != nil && !c.beneathLeftOut {
			// A failed system call may succeed later, so fail the comparison, which keeps the layers for a retry.
			if _, failed := errors.AsType[unix.Errno](err); failed && c.failure == nil && c.keeper != nil && !c.keeper.inPlace() && !c.live {
				c.failure = fmt.Errorf("%s: %w", join(c.folder, inner), err)
			}
			c.incomplete = true
			c.omitted.add(join(c.Source, inner), err)
		}
	}
	return nil
}

func (c *comparison) compare(now *entry, path string, whole bool) (err error) {
	if tooDeep(path) {
		return errTooDeep
	} else if c.count >= maxChanges || c.nameBytes >= maxChangeBytes {
		return errTooManyChanges
	}
	change := Change{Path: Text(join(c.prefix, path))}
	var host *entry
	index := isIndex(join(c.Source, path))
	if c.host != nil && (c.copied == nil || c.keeper != nil || index) {
		if host, err = beneath(c.host.fd, string(change.Path)); err == nil {
			defer host.close()
		} else if c.copied == nil && !absent(err) {
			return err
		}
	}
	if change.Old, err = c.old(host, path); err != nil {
		return err
	}
	if now != nil && now.stat.Mode&unix.S_IFMT == unix.S_IFCHR {
		now = nil // a whiteout, which is how overlayfs marks a deletion
	} else if now != nil && now.kind() == Special {
		if change.Old.Is(Special) || change.Old == nil && c.matches(path, false) {
			return nil
		}
		c.omitted.add(join(c.Source, path), errSpecial)
		now = nil
	} else if now != nil {
		if change.New, err = now.node(); err != nil {
			return err
		}
	}

	if index && change.Old.Is(File) && change.New.Is(File) && onlyRefreshed(change.Old, host, now) {
		return nil
	}
	leftOut := c.leavesOut(change)
	if changed := !same(change, host, now); changed && leftOut {
		c.skipped++
		c.leftOut.Add(string(change.Path), change, func(folder string) bool { return c.matches(folder, true) })
	} else if changed {
		change.Stale = c.copied == nil && c.host != nil && (c.beneathMoved || c.stale(change, host, now)) && !c.baseline.matches(path, host)
		if c.keeper != nil {
			if change.New.Is(File) {
				change.Held = c.cuts.whySuspect(join(c.Place, path), now)
			}
			if err := c.keeper.store(&change, host, now, c.Tree, path); err != nil {
				return err
			}
			c.judgeInherited(&change)
			c.keeper.storeBase(&change, c.Tree, path)
			change.Ignored = c.mark(change)
		}
		if change.Old == nil && change.New.Is(Folder) {
			c.waiting = append(c.waiting, change)
		} else {
			c.list(change)
		}
	}
	if change.Old.Is(Folder) && c.copied == nil && !c.beneathMoved && c.movedIn(change, host) {
		c.beneathMoved = true
		defer func() { c.beneathMoved = false }()
	}
	if !change.Old.Is(Folder) && !change.New.Is(Folder) {
		return nil
	}
	defer func(leftOut, replaced bool) { c.beneathLeftOut, c.beneathReplaced = leftOut, replaced }(c.beneathLeftOut, c.beneathReplaced)
	c.beneathLeftOut = leftOut && c.matches(path, true)
	c.beneathReplaced = c.beneathReplaced || !leftOut && change.New != nil && !change.New.Is(Folder)
	skipped := c.skipped
	err = c.compareWithin(now, path, change.Old.Is(Folder), whole)
	if last := len(c.waiting) - 1; last >= 0 && c.waiting[last].Path == change.Path {
		if c.skipped > skipped {
			c.waiting = c.waiting[:last] // made only to hold another share or input, or what is left out
		} else {
			c.list()
		}
	}
	return err
}

func (c *comparison) old(host *entry, path string) (*Node, error) {
	if was := c.copied[Text(path)]; was != nil {
		return new(*was), nil
	} else if c.copied != nil || host == nil {
		return nil, nil
	}
	return host.node()
}

func (c *comparison) oldNames(path string) ([]string, error) {
	if c.copied != nil {
		return c.copiedNames[path], nil
	}
	dir, err := beneath(c.host.fd, path)
	if err != nil {
		return nil, err
	}
	defer dir.close()
	return dir.names()
}

// same reads two files only if nothing else tells them apart.
func same(change Change, host, now *entry) bool {
	before, after := change.Old, change.New
	if !before.Is(File) || !after.Is(File) {
		return before.Equal(after)
	} else if before.Mode != after.Mode || before.Size != after.Size {
		return false
	}
	was := before.SHA256
	if was == "" {
		was, _, _ = host.copyTo(io.Discard)
	}
	is, _, err := now.copyTo(io.Discard)
	return err == nil && is == was
}

// overlayMark returns a one-letter attribute of overlayfs, "?" for any other value, or "" for none.
func overlayMark(e *entry, name string) string {
	if e.kind() == Link {
		return ""
	}
	value := make([]byte, 1)
	switch n, err := unix.Getxattr(e.name(), overlayPrefix+name, value); {
	case err == nil && n == 1:
		return string(value)
	case err == nil, err == unix.ERANGE:
		return "?"
	}
	return ""
}

// maxIndex bounds the git index files that are compared by meaning.
const maxIndex = 64 << 20

// isIndex reports whether a host path looks like a git index.
func isIndex(path string) bool {
	return strings.HasSuffix(path, "/index") && strings.Contains(path, ".git/")
}

// onlyRefreshed reports whether a change to a git index is to its caches alone.
func onlyRefreshed(before *Node, host, now *entry) bool {
	if host == nil || host.kind() != File || max(host.stat.Size, now.stat.Size) > maxIndex {
		return false
	}
	var was, is bytes.Buffer
	sum, _, _ := host.copyTo(&was)
	_, _, _ = now.copyTo(&is) // part of an index is malformed
	return (before.SHA256 == "" || before.SHA256 == sum) && git.SameIndex(was.Bytes(), is.Bytes())
}
