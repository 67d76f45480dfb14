// Package scan prepares the sandbox in which jailctl scans a run's code, and judges its answer.
package scan

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/scanjob"
)

// A Subject is the run whose code is scanned.
type Subject struct {
	View *mounts.View
	// Args and Files are as in its Cmd. LogFiles are those that it hides.
	Args, LogFiles []string
	Files          map[string]string
	// JudgeImports and Packages are as in a [scanjob.Request].
	JudgeImports bool
	Packages     []string
}

// MatchView gives the scan what a read-only policy with no log cannot say of the run's view.
// Copies lie in memory and are not the parser's doing, so the limit rises by their size.
func (s *Subject) MatchView(scan *mounts.Editor) {
	limits := &scan.Plan.Limits
	for _, source := range scan.MatchView(s.View) {
		limits.MemoryBytes += copyBytes(source.Path, limits.DiskBytes)
	}
	for _, text := range s.Files {
		limits.MemoryBytes += int64(len(text)) + int64(os.Getpagesize())
	}
	// Only what the run hides too. A symlink planted under a log's name would hide its target from the scan alone.
	scan.ProtectLog(nil, s.LogFiles)
}

// Question returns the request for a scan whose plan is otherwise complete.
func (s *Subject) Question(scan *mounts.Editor) ([]byte, error) {
	request := scanjob.Request{Scratch: scan.Plan.BareScratch, JudgeImports: s.JudgeImports, Packages: s.Packages}
	for _, word := range s.Args {
		request.Args = append(request.Args, []byte(word))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		request.Inputs = append(request.Inputs, []byte(path.Join(request.Scratch, plan.WorkDir, name)))
	}
	for _, tree := range s.View.Trees() {
		if tree.Input {
			request.Inputs = append(request.Inputs, []byte(request.Scratch+tree.Place))
		}
	}
	for _, share := range scan.Request.ReadOnly {
		request.Shares = append(request.Shares, []byte(share.Target))
	}
	return json.Marshal(request)
}

// Judge returns an error unless an answer is whole and has no finding. Otherwise it notes the scan in the run's plan.
func Judge(text string, run *plan.Builder) error {
	var answer scanjob.Answer
	if json.Unmarshal([]byte(text), &answer) != nil || answer.Scanned == nil {
		return errors.New("the scan's answer is malformed; install jail and jailctl from one release")
	}
	var list []string
	for _, finding := range answer.Findings[:min(len(answer.Findings), scanjob.MaxFindings)] {
		list = append(list, fmt.Sprintf("[%.1000s]", finding))
	}
	if len(answer.Findings) > scanjob.MaxFindings {
		list = append(list, "and more, which jailctl scan lists")
	}
	switch {
	case len(list) > 0:
		return errors.New(strings.Join(list, " ") + "; change the code, or review it and drop --scan")
	case answer.FromStdin:
		run.Warn("--scan cannot see code that comes on standard input; pass it as a file with --in")
	case *answer.Scanned == 0:
		run.Warn("--scan found nothing to scan: no input, inline code or shared script is Python, shell or JavaScript")
	}
	run.Note(fmt.Sprintf("sources scanned, with no findings: %d", *answer.Scanned))
	return nil
}

// copyBytes estimates the memory that a copy takes, up to most unless that is 0.
func copyBytes(top string, most int64) (size int64) {
	_ = filepath.WalkDir(top, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size() + int64(os.Getpagesize())
		}
		if most > 0 && size > most {
			size = most
			return fs.SkipAll
		}
		return nil
	})
	return size
}

// ForbidWrites makes the scratch space read-only too.
func ForbidWrites(policy *landlock.Policy) {
	if policy == nil {
		return
	}
	for i, rule := range policy.Rules {
		if rule.Access == landlock.Write || rule.Access == landlock.Edit {
			policy.Rules[i].Access = landlock.Read
		}
	}
}
