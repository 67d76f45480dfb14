package gitdir

import (
	"fmt"
	"strings"

	"github.com/jail/jail/rootfs/git"
)

// A Ref names an object or another ref. One with neither is broken.
type Ref struct {
	ID     git.ID
	Target string
	// Peeled is a note of the object that a tag leads to, which git believes.
	Peeled git.ID
}

// A LogEntry is a line of a reflog. A broken one has no IDs.
type LogEntry struct {
	Old, New git.ID
	// Rest is who, when and why.
	Rest string
}

// Refs are HEAD and the other refs of one git folder, with their reflogs, oldest entry first.
type Refs struct {
	Values map[string]Ref
	Logs   map[string][]LogEntry
}

func newRefs() Refs { return Refs{map[string]Ref{}, map[string][]LogEntry{}} }

// ReadRefs reads the refs that are kept in files, loose or packed.
func ReadRefs(files Files, dir string, h git.Hash) (Refs, error) {
	refs := newRefs()
	packed, err := ReadFile(files, dir+"/packed-refs")
	if err != nil {
		return refs, err
	}
	if err := refs.parsePacked(string(packed), h); err != nil {
		return refs, about(dir+"/packed-refs", err)
	}
	for _, top := range []string{"HEAD", "refs/", "logs/"} {
		err := eachFile(files, dir, top, func(name, content string) {
			if ref, isLog := strings.CutPrefix(name, "logs/"); isLog {
				refs.Logs[ref] = parseLog(content, h)
			} else {
				refs.Values[name] = parseLoose(content, h)
			}
		})
		if err != nil {
			return refs, err
		}
	}
	return refs, nil
}

// eachFile visits a file in dir or, if its name ends in a slash, those beneath it.
func eachFile(files Files, dir, name string, visit func(name, content string)) error {
	if !strings.HasSuffix(name, "/") {
		content, err := ReadFile(files, dir+"/"+name)
		if content != nil {
			visit(name, string(content))
		}
		return err
	}
	folder := dir + "/" + strings.TrimSuffix(name, "/")
	names, err := files.List(folder)
	err = about(folder, err)
	for i := 0; err == nil && i < len(names); i++ {
		err = eachFile(files, dir, name+names[i], visit)
	}
	return err
}

func parseLoose(content string, h git.Hash) Ref {
	content = strings.TrimRight(content, " \t\r\n")
	if target, symbolic := strings.CutPrefix(content, "ref: "); symbolic && strings.HasPrefix(target, "refs/") && ValidRefName(target) {
		return Ref{Target: target}
	}
	return Ref{ID: h.Parse(content)}
}

// ValidRefName follows git-check-ref-format(1). Git passes over a ref with any other name.
func ValidRefName(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	forbidden := func(c rune) bool { return c <= ' ' || strings.ContainsRune("\x7f~^:?*[\\", c) }
	return !strings.ContainsFunc(name, forbidden) && !strings.Contains(name, "..") && !strings.Contains(name, "@{") && !strings.HasSuffix(name, ".")
}

func parseLog(content string, h git.Hash) (entries []LogEntry) {
	for line := range strings.Lines(content) {
		from, rest, _ := strings.Cut(line, " ")
		to, rest, _ := strings.Cut(rest, " ")
		entry := LogEntry{h.Parse(from), h.Parse(to), rest}
		if entry.Old == "" || entry.New == "" {
			entry = LogEntry{Rest: line}
		}
		entries = append(entries, entry)
	}
	return entries
}

// parsePacked insists on order where the header promises it, since git then finds a ref by bisection.
func (r Refs) parsePacked(content string, h git.Hash) error {
	sorted, previous, number := false, "", 0
	for line := range strings.Lines(content) {
		number++
		line, ended := strings.CutSuffix(line, "\n")
		id, name, _ := strings.Cut(line, " ")
		_, twice := r.Values[name]
		switch last := r.Values[previous]; {
		case number == 1 && strings.HasPrefix(line, "# pack-refs with:"):
			sorted = strings.Contains(line, "sorted")
		case ended && strings.HasPrefix(line, "^") && h.Parse(line[1:]) != "" && last.ID != "" && last.Peeled == "":
			r.Values[previous] = Ref{ID: last.ID, Peeled: h.Parse(line[1:])}
		case ended && h.Parse(id) != "" && strings.HasPrefix(name, "refs/") && !twice && (!sorted || name > previous):
			r.Values[name], previous = Ref{ID: h.Parse(id)}, name
		default:
			return fmt.Errorf("line %d is malformed or out of order", number)
		}
	}
	return nil
}
