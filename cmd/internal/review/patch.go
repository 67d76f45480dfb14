package review

import (
	"bufio"
	"cmp"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/rootfs/git"
)

// A Printer writes differences in git's format.
type Printer struct {
	*bufio.Writer
	Colour bool
	// ForPeople escapes control characters and leaves out binary content, so the patch may no longer apply.
	ForPeople bool
}

const (
	plain = ""
	bold  = "\x1b[1m"
	red   = "\x1b[31m"
	green = "\x1b[32m"
	cyan  = "\x1b[36m"
)

func (p Printer) paint(colour, text string) string {
	if p.Colour && colour != plain {
		return colour + text + "\x1b[m"
	}
	return text
}

func (p Printer) line(colour, format string, args ...any) {
	fmt.Fprintln(p, p.paint(colour, fmt.Sprintf(format, args...)))
}

func (p Printer) Patch(f *File) error {
	for _, section := range f.sections {
		if err := p.section(f, section); err != nil {
			return err
		}
	}
	return nil
}

func (p Printer) section(f *File, section section) error {
	oldPath, newPath := strings.TrimPrefix(cmp.Or(f.RenamedFrom, f.Name), "/"), strings.TrimPrefix(f.Name, "/")
	from, to := quote("a/"+oldPath), quote("b/"+newPath)
	p.line(bold, "diff --git %s %s", from, to)
	var mode string
	switch before, after := section.before, section.after; {
	case before == nil:
		from = "/dev/null"
		p.line(bold, "new file mode %o", after.gitMode())
	case after == nil:
		to = "/dev/null"
		p.line(bold, "deleted file mode %o", before.gitMode())
	case before.gitMode() != after.gitMode():
		p.line(bold, "old mode %o", before.gitMode())
		p.line(bold, "new mode %o", after.gitMode())
	default:
		mode = fmt.Sprintf(" %o", after.gitMode())
	}
	if f.RenamedFrom != "" {
		p.line(bold, "similarity index %d%%", f.similarity)
		p.line(bold, "rename from %s", quote(oldPath))
		p.line(bold, "rename to %s", quote(newPath))
	}
	if section.before.sameContent(section.after) {
		return nil
	}
	if !p.ForPeople {
		oldName, oldErr := section.before.objectName(f.hash)
		newName, newErr := section.after.objectName(f.hash)
		if err := cmp.Or(oldErr, newErr); err != nil {
			return err
		}
		p.line(bold, "index %s..%s%s", oldName, newName, mode)
	}
	switch {
	case section.binary && p.ForPeople:
		p.line(plain, "Binary files %s and %s differ", from, to)
	case section.binary:
		return p.literal(section.after)
	case len(section.hunks) > 0:
		p.line(bold, "--- %s", from)
		p.line(bold, "+++ %s", to)
	}
	for _, hunk := range section.hunks {
		p.hunk(hunk)
	}
	return nil
}

func (p Printer) hunk(hunk *udiff.Hunk) {
	span := func(first int, own udiff.OpKind) string {
		switch lines := count(hunk, own) + count(hunk, udiff.Equal); lines {
		case 0:
			return fmt.Sprint(first-1, ",0")
		case 1:
			return fmt.Sprint(first)
		default:
			return fmt.Sprint(first, ",", lines)
		}
	}
	p.line(cyan, "@@ -%s +%s @@", span(hunk.FromLine, udiff.Delete), span(hunk.ToLine, udiff.Insert))
	for _, line := range hunk.Lines {
		text, ended := strings.CutSuffix(line.Content, "\n")
		if p.ForPeople {
			cells := strings.Split(text, "\t")
			for i, cell := range cells {
				cells[i] = report.Printable(cell)
			}
			text = strings.Join(cells, "\t")
		}
		switch line.Kind {
		case udiff.Delete:
			p.line(red, "-%s", text)
		case udiff.Insert:
			p.line(green, "+%s", text)
		default:
			p.line(plain, " %s", text)
		}
		if !ended {
			p.line(plain, `\ No newline at end of file`)
		}
	}
}

// quote writes a name as a C string, unless it is plain.
func quote(name string) string {
	if report.Printable(name) == name && !strings.ContainsAny(name, `"\ `) {
		return name
	}
	quoted := []byte{'"'}
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted = fmt.Appendf(quoted, `\%03o`, c)
		} else {
			quoted = append(quoted, c)
		}
	}
	return string(quoted) + `"`
}

// objectName is what git calls the content. It applies a binary patch only to a file of that name.
func (s *side) objectName(hash git.Hash) (string, error) {
	if s == nil {
		return strings.Repeat("00", int(hash)), nil
	}
	id, err := hash.Name("blob", s.Size, s.copyTo)
	return id.String(), err
}

// literal writes a whole file, deflated, in git's base 85.
func (p Printer) literal(s *side) error {
	lines := &base85{to: p.Writer}
	deflated := zlib.NewWriter(lines)
	if s == nil {
		p.line(plain, "GIT binary patch\nliteral 0")
	} else {
		p.line(plain, "GIT binary patch\nliteral %d", s.Size)
		if err := s.copyTo(deflated); err != nil {
			return err
		}
	}
	if err := deflated.Close(); err != nil {
		return err
	}
	lines.endLine()
	return p.WriteByte('\n')
}

type base85 struct {
	to      *bufio.Writer
	pending []byte
}

const (
	base85Lengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	base85Digits  = "0123456789" + base85Lengths + "!#$%&()*+-;<=>?@^_`{|}~"
)

func (b *base85) Write(data []byte) (int, error) {
	for _, c := range data {
		b.pending = append(b.pending, c)
		if len(b.pending) == len(base85Lengths) {
			b.endLine()
		}
	}
	return len(data), nil
}

func (b *base85) endLine() {
	if len(b.pending) == 0 {
		return
	}
	line := []byte{base85Lengths[len(b.pending)-1]}
	b.pending = append(b.pending, 0, 0, 0) // to fill the last word
	for rest := b.pending; len(rest) >= 4; rest = rest[4:] {
		var digits [5]byte
		for i, word := 4, binary.BigEndian.Uint32(rest); i >= 0; i, word = i-1, word/85 {
			digits[i] = base85Digits[word%85]
		}
		line = append(line, digits[:]...)
	}
	_, _ = b.to.Write(append(line, '\n')) // Flush reports any failure
	b.pending = b.pending[:0]
}
