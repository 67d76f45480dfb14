package review

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/jail/jail/rootfs/workspace"
)

// merge returns a change that takes the host's file, now, to one with the edits of both. Otherwise it says why there is none.
func (p *plan) merge(c *change, now *workspace.Node) (merged *change, why string) {
	base := c.Base
	if base == nil && !c.Stale {
		base = c.Old
	}
	if !base.Is(workspace.File) || base.At == nil {
		return nil, "what it held when the run began was not kept"
	}
	var texts [3]string
	for i, s := range []*side{p.side(c, base), p.hostSide(c.path), p.side(c, c.New)} {
		var content bytes.Buffer
		if s == nil || !s.Is(workspace.File) {
			return nil, "it cannot be read"
		} else if s.Size > maxText {
			return nil, fmt.Sprintf("it is larger than %d MiB", maxText>>20)
		} else if err := s.copyTo(&content); err != nil {
			return nil, err.Error()
		} else if bytes.IndexByte(content.Bytes(), 0) >= 0 {
			return nil, "it is not text"
		}
		texts[i] = content.String()
	}
	text, line := mergeText(texts[0], texts[1], texts[2])
	if line > 0 {
		return nil, fmt.Sprintf("the edits overlap at line %d of the original", line)
	}
	mode := c.New.Mode
	if mode == base.Mode {
		mode = now.Mode
	} else if now.Mode != base.Mode && now.Mode != mode {
		return nil, "both changed its mode"
	}
	merged = new(*c)
	merged.Old, merged.Stale, merged.rewritten = now, false, append([]byte{}, text...)
	merged.New = &workspace.Node{Type: workspace.File, Mode: mode, Size: int64(len(text)), SHA256: fmt.Sprintf("%x", sha256.Sum256(merged.rewritten))}
	return merged, ""
}

// mergeText makes the edits that two versions have made to base. An edit that both have is made once.
// If they conflict, it returns the number of a line in base where they do.
func mergeText(base, ours, theirs string) (merged string, conflictLine int) {
	x, y := editsOf(base, ours), editsOf(base, theirs)
	// udiff.Merge would guess at edits that touch, as two insertions at one place do. Git does not.
	for i, j := 0, 0; i < len(x) && j < len(y); {
		switch a, b := x[i], y[j]; {
		case a.Edit == b.Edit:
			i, j = i+1, j+1
		case a.End < b.earliest:
			i++
		case b.End < a.earliest:
			j++
		default:
			return "", 1 + strings.Count(base[:max(a.earliest, b.earliest)], "\n")
		}
	}
	edits, ok := udiff.Merge(plainEdits(x), plainEdits(y))
	merged, err := udiff.Apply(base, edits)
	if !ok || err != nil {
		return "", 1
	}
	return merged, 0
}

// An edit could as well start anywhere from earliest, where lines repeat.
type edit struct {
	udiff.Edit
	earliest int
}

func plainEdits(edits []edit) (plain []udiff.Edit) {
	for _, e := range edits {
		plain = append(plain, e.Edit)
	}
	return plain
}

// editsOf puts each insertion or deletion as late as it can go, as git does. Otherwise
// one that both sides have could be found at two places, and be made twice.
func editsOf(base, version string) (edits []edit) {
	limit := len(base)
	for _, e := range slices.Backward(udiff.Lines(base, version)) {
		e = slideDown(base[:limit], e)
		for last := len(edits) - 1; last >= 0 && e.End == edits[last].Start; last = len(edits) - 1 {
			e, edits = udiff.Edit{Start: e.Start, End: edits[last].End, New: e.New + edits[last].New}, edits[:last]
			if limit = len(base); last > 0 {
				limit = edits[last-1].Start
			}
			e = slideDown(base[:limit], e)
		}
		edits, limit = append(edits, edit{Edit: e}), e.Start
	}
	slices.Reverse(edits)
	from := 0
	for i, e := range edits {
		edits[i].earliest, from = earliestStart(base, from, e.Edit), e.End
	}
	return edits
}

// moved returns the lines that an edit inserts or deletes, or "" if it does both.
func moved(base string, e udiff.Edit) string {
	if lines := e.New + base[e.Start:e.End]; (e.New == "" || e.Start == e.End) && strings.HasSuffix(lines, "\n") {
		return lines
	}
	return ""
}

func slideDown(base string, e udiff.Edit) udiff.Edit {
	lines, after := moved(base, e), base[e.End:]
	if lines == "" {
		return e
	}
	same := 0
	for same < len(after) && after[same] == lines[same%len(lines)] {
		same++
	}
	by := strings.LastIndexByte(after[:same], '\n') + 1
	if e.New != "" {
		e.New = lines[by%len(lines):] + lines[:by%len(lines)]
	}
	e.Start, e.End = e.Start+by, e.End+by
	return e
}

// earliestStart is how far back an edit can slide, but no further than from.
func earliestStart(base string, from int, e udiff.Edit) int {
	lines, earliest := moved(base, e), e.Start
	for at := e.Start - 1; lines != "" && at >= from && base[at] == lines[len(lines)-1-(e.Start-1-at)%len(lines)]; at-- {
		before := len(lines) - 1 - (e.Start-at)%len(lines)
		if (at == 0 || base[at-1] == '\n') && lines[before] == '\n' {
			earliest = at
		}
	}
	return earliest
}
