package batch

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

// Progress counts results, and shows a bar if stderr is a terminal.
type Progress struct {
	mutex    sync.Mutex
	began    time.Time
	statuses map[nsjail.Status]int
	warned   []string

	results, passed int
	skipped         atomic.Int64
	// total is 0 while unknown.
	total int

	terminal, shown bool
	drawn           time.Time
}

// NewProgress does not consume the input.
func NewProgress(input *os.File) *Progress {
	p := &Progress{began: time.Now(), statuses: map[nsjail.Status]int{}}
	p.terminal = term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb"
	if info, err := input.Stat(); p.terminal && err == nil && info.Mode().IsRegular() {
		offset, _ := input.Seek(0, io.SeekCurrent)
		go p.countJobs(io.NewSectionReader(input, offset, info.Size()-offset))
	}
	return p
}

func (p *Progress) countJobs(input io.Reader) {
	total := 0
	if readJobs(input, func(*Job) bool { total++; return true }) == nil {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.total = total
		p.draw()
	}
}

// record counts a result once write has written it, perhaps to the same terminal.
func (p *Progress) record(result *nsjail.Result, write func() error) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.shown && term.IsTerminal(int(os.Stdout.Fd())) {
		p.erase()
	}
	if err := write(); err != nil {
		return err
	}
	p.results++
	p.statuses[result.Status]++
	if result.ExitCode == 0 {
		p.passed++
	}
	const maxWarnings = 16 // the results have them all
	for _, warning := range result.Warnings {
		if len(p.warned) < maxWarnings && !slices.Contains(p.warned, warning) {
			p.warned = append(p.warned, warning)
			p.erase()
			report.Say("jailctl", warning)
		}
	}
	if !p.shown || time.Since(p.drawn) > 100*time.Millisecond {
		p.draw()
	}
	return nil
}

// Say writes a message clear of the bar.
func (p *Progress) Say(message string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.erase()
	report.Say("jailctl", message)
}

func (p *Progress) draw() {
	if !p.terminal {
		return
	}
	const width = 24
	done := p.results + int(p.skipped.Load())
	line := fmt.Sprintf("%d done", done)
	if p.total > 0 {
		filled := min(done*width/p.total, width)
		line = fmt.Sprintf("[%s%s] %d/%d", strings.Repeat("#", filled), strings.Repeat("-", width-filled), done, p.total)
	}
	line += fmt.Sprintf(", %d failed, %.0f a second", p.results-p.passed, float64(p.results)/time.Since(p.began).Seconds())
	if columns, _, _ := term.GetSize(int(os.Stderr.Fd())); columns > 0 {
		line = line[:min(len(line), columns-1)]
	}
	fmt.Fprint(os.Stderr, "\r", line, "\x1b[K")
	p.shown, p.drawn = true, time.Now()
}

func (p *Progress) erase() {
	if p.shown {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
		p.shown = false
	}
}

// Finish replaces the bar with a summary, and returns how many results were errors.
func (p *Progress) Finish() int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.erase()
	p.terminal = false
	var counts []string
	for _, status := range slices.Sorted(maps.Keys(p.statuses)) {
		count := fmt.Sprint(p.statuses[status], " ", status)
		if status == nsjail.StatusExited {
			count += fmt.Sprintf(" (%d with code 0)", p.passed)
		}
		counts = append(counts, count)
	}
	skipped := int(p.skipped.Load())
	if skipped > 0 {
		counts = append(counts, fmt.Sprint(skipped, " skipped"))
	}
	summary := fmt.Sprintf("%d jobs in %s", p.results+skipped, time.Since(p.began).Round(time.Millisecond))
	if p.results+skipped == 1 {
		summary = strings.Replace(summary, "jobs", "job", 1)
	}
	report.Say("jailctl", strings.TrimSuffix(summary+": "+strings.Join(counts, ", "), ": "))
	return p.statuses[nsjail.StatusError]
}
