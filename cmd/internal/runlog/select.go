package runlog

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jail/jail/cmd/internal/flags"
)

// A Filter passes the runs that meet all its conditions.
type Filter struct {
	Failed, Denied bool
	Since          time.Time
}

func (f Filter) Passes(run *Run) bool {
	failed := run.ExitCode != 0 && run.Status != StatusRunning
	return (failed || !f.Failed) && (len(run.Denials) > 0 || !f.Denied) && !run.Time.Before(f.Since)
}

// ParseSince reads an age, such as 90m or 7d, or a date with an optional time,
// which is in now's zone unless it has its own.
func ParseSince(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if since, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return since, nil
		}
	}
	if number, found := strings.CutSuffix(text, "d"); found {
		if days, err := strconv.ParseFloat(strings.TrimSpace(number), 64); err == nil && days >= 0 {
			return now.Add(-time.Duration(math.Min(days, 100_000) * float64(24*time.Hour))), nil
		}
	}
	if age, err := flags.ParseDuration(text); err == nil {
		return now.Add(-age), nil
	}
	return now, errors.New("write an age like 2h or 7d, or a date like 2030-01-31 or 2030-01-31T09:00")
}

// Find returns the run that an ID, the start of one, or "last" names.
func Find(runs []*Run, id string) (*Run, error) {
	if id == "last" && len(runs) > 0 {
		return runs[len(runs)-1], nil
	}
	matches := func(run *Run) bool { return strings.HasPrefix(run.ID, id) }
	first := slices.IndexFunc(runs, matches)
	if first < 0 {
		return nil, fmt.Errorf("there is no run %q in the log; jailctl log lists them", id)
	} else if slices.ContainsFunc(runs[first+1:], matches) {
		return nil, fmt.Errorf("several runs begin with %q; give more of the ID", id)
	}
	return runs[first], nil
}
