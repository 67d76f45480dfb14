package review

import (
	"fmt"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/rootfs/git"
	"github.com/jail/jail/rootfs/workspace"
)

// A Stat writes a line for each file, or one for all those in a folder that git ignored.
type Stat struct {
	Printer
	all, folded tally
	folder      string
}

type tally struct{ files, added, removed int }

func (t *tally) add(f *File) {
	t.files, t.added, t.removed = t.files+1, t.added+f.Added, t.removed+f.Removed
}

func (s *Stat) Add(f *File) error {
	if f.IgnoredFolder != s.folder {
		s.endFolder()
	}
	s.all.add(f)
	if s.folder = f.IgnoredFolder; s.folder != "" {
		s.folded.add(f)
	} else {
		s.stat(f)
	}
	return nil
}

func (s *Stat) endFolder() {
	if s.folder != "" {
		s.statLine("ignored", s.folder+"/", Counted(s.folded.files, "file")+", "+s.counts(s.folded.added, s.folded.removed))
	}
	s.folder, s.folded = "", tally{}
}

// End writes the totals.
func (s *Stat) End() {
	s.endFolder()
	if s.all.files > 0 {
		s.line(plain, " %s changed, %s(+), %s(-)", Counted(s.all.files, "file"), Counted(s.all.added, "insertion"), Counted(s.all.removed, "deletion"))
	}
}

func (p Printer) counts(added, removed int) string {
	return p.paint(green, fmt.Sprint("+", added)) + " " + p.paint(red, fmt.Sprint("-", removed))
}

func (p Printer) statLine(kind, name, counts string) {
	p.line(plain, " %-8s %-40s | %s", kind, report.Printable(name), counts)
}

func (p Printer) stat(f *File) {
	name, counts := f.Name, p.counts(f.Added, f.Removed)
	if f.RenamedFrom != "" {
		name = f.RenamedFrom + " => " + name
	}
	if f.Binary {
		counts = "binary"
	}
	for _, section := range f.sections {
		if mode := section.modeInWords(); mode != "" {
			counts += ", " + mode
		}
	}
	p.statLine(f.Kind, name, counts)
}

// modeInWords says what a patch's mode lines do, unless the file is and was a plain one.
func (s section) modeInWords() string {
	switch {
	case s.after == nil:
		return ""
	case s.after.Is(workspace.Link):
		return "link to " + report.Printable(string(s.after.Target))
	case s.after.gitMode() == git.ModeExecutable && (s.before == nil || s.before.gitMode() != git.ModeExecutable):
		return "executable"
	case s.before != nil && s.before.gitMode() != s.after.gitMode():
		return "no longer executable"
	}
	return ""
}
