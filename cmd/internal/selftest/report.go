package selftest

import (
	"fmt"
	"io"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/nsjail"
)

// A Report is the outcome of every check.
type Report struct {
	Schema int           `json:"schema"`
	OK     bool          `json:"ok"`
	Layers nsjail.Layers `json:"layers"`
	Checks []Outcome     `json:"checks"`
	// Skipped checks prove nothing here, and count neither way.
	Skipped []Outcome `json:"skipped"`
}

// An Outcome says whether the sandbox stopped one attempt.
type Outcome struct {
	Name  string       `json:"name"`
	Layer nsjail.Layer `json:"layer"`
	OK    bool         `json:"ok"`
	// Detail is what stopped the attempt, or why the check failed or was skipped.
	Detail string `json:"detail"`
	// Wants are the refusals that the check accepts.
	Wants refusals `json:"wants,omitempty"`
}

func (r *Report) failures() (count int) {
	for _, check := range r.Checks {
		if !check.OK {
			count++
		}
	}
	return count
}

// Print writes the report as a table.
func (r *Report) Print(w io.Writer) {
	row := func(mark string, check Outcome, detail string) {
		fmt.Fprintf(w, "%-5s %-11s %s\n", mark, check.Layer, report.Printable(check.Name+detail))
	}
	for _, check := range r.Checks {
		if check.OK {
			row("ok", check, "")
		} else {
			row("FAIL", check, " ("+check.Detail+")")
		}
	}
	for _, check := range r.Skipped {
		row("skip", check, " ("+check.Detail+")")
	}
	fmt.Fprintf(w, "\n%d held, %d failed, %d skipped\n", len(r.Checks)-r.failures(), r.failures(), len(r.Skipped))
}
