package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/treerecord"
	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
)

// changeablePaths lists the resolved host paths where the program's writes land, at once or by jailctl apply.
func (e *Editor) changeablePaths() (paths []string) {
	for _, entry := range e.fromHost() {
		if entry.Writable && (entry.Kind == rootfs.Share || e.Request.Keep) {
			paths = append(paths, entry.Source.Path)
		}
	}
	if e.outDir != "" {
		paths = append(paths, e.outDir)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func treeStore() (treerecord.Store, error) {
	dir, err := state.Trees.Path()
	return treerecord.Store(dir), err
}

func (e *Editor) checkRecords(err error) {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		e.Host.Succeeded(failure.Path, err)
	} else if err != nil {
		e.Host.Refuse("%w", err)
	}
}

// recordsAbove returns the records of a resolved host path and of the folders above it, innermost first.
func (e *Editor) recordsAbove(name string) (records []*treerecord.Record) {
	store, err := treeStore()
	for ; err == nil && len(name) > 1; name = path.Dir(name) {
		// Absence is not cached: another run may be about to start.
		if e.records[name] == nil {
			e.records[name], err = store.At(name)
			e.checkRecords(err)
		}
		if record := e.records[name]; record != nil {
			records = append(records, record)
		}
	}
	return records
}

// recall returns what earlier runs found in the changeable folders that overlap a resolved one.
func (e *Editor) recall(top string) (facts []treerecord.Fact) {
	store, err := treeStore()
	if err != nil {
		return nil // so no run could write one
	}
	beneath, err := store.Beneath(top)
	e.checkRecords(err)
	for _, record := range slices.Concat(e.recordsAbove(top), beneath) {
		facts = append(facts, record.Facts...)
		e.noteRecord(store, string(record.Top))
	}
	return facts
}

// learn adds a fact to the record of each changeable folder that overlaps origin.
func (e *Editor) learn(origin string, kind treerecord.Kind, name, text string) {
	e.learned[origin] = append(e.learned[origin], treerecord.NewFact(kind, name, text))
}

// WrittenIn returns the folder in which an earlier run's program could have given a file or
// symlink the content text. It is empty if none could, or if the content is older than those runs.
func (e *Editor) WrittenIn(name, text string) string {
	original := treerecord.NewFact(treerecord.Original, name, text)
	for _, record := range e.recordsAbove(name) {
		if !slices.Contains(record.Facts, original) {
			return string(record.Top)
		}
	}
	e.learn(name, treerecord.Original, name, text)
	return ""
}

// rememberTrees has each changeable folder recorded before the program starts.
func (e *Editor) rememberTrees(trees []*treeGuard) {
	for _, top := range e.changeablePaths() {
		e.recordsAbove(top)
		record := e.records[top]
		for _, tree := range trees {
			if record == nil && tree.top == top {
				tree.learnOriginals()
			}
		}
		facts := e.newFacts(top, record)
		store, err := treeStore()
		switch {
		case err != nil:
			e.Plan.Unconfine(unrecordedWarning(top) + err.Error())
			continue
		case len(facts) == 0 && record == nil && e.Request.Unlogged && rootfs.Within(hostfs.ResolveExisting(string(store)), top):
			e.Plan.Unconfine(unrecordedWarning(top) + "it holds jail's state, and --audit off adds no file there")
			continue
		case len(facts) > 0 || record == nil:
			e.guard.records = append(e.guard.records, newRecord{store, top, facts})
		}
		e.noteRecord(store, top)
	}
}

func (e *Editor) noteRecord(store treerecord.Store, top string) {
	if note := store.File(top) + " records that a program could change " + top + ", and what stays hidden there"; !slices.Contains(e.Plan.Notes, note) {
		e.Plan.Note(note)
	}
}

func unrecordedWarning(top string) string {
	return "later runs will not know that the program could change " + top + ": "
}

func (g *treeGuard) learnOriginals() {
	for _, name := range g.originals {
		if text, err := os.Readlink(name); err == nil {
			g.learn(name, treerecord.Original, name, text)
		} else if path.Base(name) == ".git" {
			g.learn(name, treerecord.Original, name, readPointer(new(hostfs.Inspector), name))
		} else if errors.Is(err, unix.EINVAL) { // no symlink, so a .python-version
			g.learn(name, treerecord.Original, name, strings.Join(PyenvVersions(&g.Host, name), " "))
		}
	}
}

// newFacts lists what the record of a folder, which may be nil, has yet to get.
func (e *Editor) newFacts(top string, record *treerecord.Record) (facts []treerecord.Fact) {
	has := map[treerecord.Fact]bool{}
	if record != nil {
		for _, fact := range record.Facts {
			has[fact] = true
		}
	}
	for origin, learned := range e.learned {
		for _, fact := range learned {
			if hostfs.Overlaps(origin, top) && !has[fact] && (record == nil || fact.Kind != treerecord.Original) {
				facts = append(facts, fact)
			}
		}
	}
	return facts
}

// PyenvVersions lists the versions that one of pyenv's files names, best first.
func PyenvVersions(host *hostfs.Inspector, file string) (versions []string) {
	const maxBytes = 4096
	text, _ := host.Read(file, maxBytes)
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if words := strings.Fields(line); len(words) > 0 && words[0][0] != '#' {
			versions = append(versions, words[0])
		}
	}
	return versions
}

// RefusePlantedLinks refuses a host path that leaves a writable share through a
// symlink, or leaves a folder that an earlier run could change through one that is new.
func (e *Editor) RefusePlantedLinks(names []string) error {
	for _, name := range names {
		absolute, _ := hostfs.Abs(name)
		for _, link := range rootfs.LinksTo(absolute) {
			target, tops := hostfs.ResolveExisting(absolute), e.WritableSharesOf(link.Path)
			written := e.WrittenIn(link.Path, link.Text)
			if written != "" {
				tops = append(tops, written)
			}
			for _, top := range tops {
				if !rootfs.Within(target, top) {
					return fmt.Errorf("%s leaves the writable share %s by the link %s, which a program could have planted; if you mean %s, name that",
						name, top, link.Path, target)
				}
			}
			if written != "" || len(tops) > 0 && !hasSecretName(absolute) {
				e.redirected = append(e.redirected, absolute)
			}
		}
	}
	return e.Host.Err
}

func hasSecretName(name string) bool {
	return isCredentialName(path.Base(name)) || isCredentialFile(path.Dir(name), path.Base(name))
}

// refuseLinksToSecrets refuses a harmless name that a planted symlink leads to a secret,
// since a secret that is shared by name is not hidden.
func (e *Editor) refuseLinksToSecrets() {
	if e.Request.AllowSecrets {
		return
	}
	for _, name := range e.redirected {
		target := hostfs.ResolveExisting(name)
		_, filtered := e.filtered[target]
		known := slices.ContainsFunc(e.recall(target), func(fact treerecord.Fact) bool {
			kinds := []treerecord.Kind{treerecord.SecretFile, treerecord.SecretFolder, treerecord.GitConfig, treerecord.GitText}
			return slices.Contains(kinds, fact.Kind) && rootfs.Within(target, string(fact.Path))
		})
		if filtered || known || e.secrets.Covers(target) || hasSecretName(target) && !hasSecretName(name) {
			e.Host.Refuse("%s leads to the secret %s by a link, which a program could have planted; if you mean that file, name it", name, target)
		}
	}
}

// PlantedLink returns the first symlink on the way to an absolute path that an earlier run's program could have made.
func (e *Editor) PlantedLink(name string) string {
	return rootfs.PlantedLink(name, func(link rootfs.Entry) bool { return e.WrittenIn(link.Path, link.Text) != "" })
}

// followSymlinks resolves a path in top that is to be hidden or protected, and
// pins the symlinks on the way. It finds nothing where they lead to a
// folder above themselves, or to what the program does not get.
func (e *Editor) followSymlinks(top, name string) (rootfs.Source, bool) {
	source, found := e.Host.Resolve(name)
	target := source.Path
	switch {
	case !found, target == name:
		return source, found
	case rootfs.Within(name, target):
		return source, false
	case rootfs.Within(target, top):
	case !e.Gives(target) || !e.Gives(top):
		return source, false
	case e.hiddenByName(target), slices.Contains(e.givenPaths(), target), hasSecretName(target):
	default:
		e.refuseIfPlanted(name, target)
	}
	e.pinSymlinks(name)
	return source, e.Host.Err == nil
}

// refuseIfPlanted refuses the run if a planted symlink leads name to its target in another share. With
// such a link, a program could have a file there blanked or set aside, such as the test that judges its work.
func (e *Editor) refuseIfPlanted(name, target string) {
	if link := e.PlantedLink(name); link != "" {
		e.Host.Refuse("the link %s, which a program could have planted, leads to %s in another share; remove the link, or name that path, which must exist, in --hide or --ro", link, target)
	}
}
