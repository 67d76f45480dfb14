package nsjail

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/scanjob"
)

// resolveScan refuses a run whose code jailctl scan flags.
func (d *draft) resolveScan() error {
	jailctl, err := d.cmd.programs().Find("--scan")
	if err != nil {
		return err
	}
	result, err := d.runScan(jailctl)
	if err != nil {
		// Not wrapped, or a jailctl that cannot start would get the status of a program that cannot.
		return errors.New("--scan: " + err.Error())
	}
	answer, err := readScanAnswer(result)
	if err != nil {
		return fmt.Errorf("%w: %w", scanjob.ErrRefused, err)
	}
	if answer.FromStdin {
		d.Warn("--scan cannot see code that comes on standard input; pass it as a file with --in")
	} else if *answer.Scanned == 0 {
		d.Warn("--scan found nothing to scan: no input, inline code or shared script is Python, shell or JavaScript")
	}
	d.Note(fmt.Sprintf("sources scanned, with no findings: %d", *answer.Scanned))
	return nil
}

// readScanAnswer returns an error unless the scan ran to its end and found nothing.
func readScanAnswer(result *Result) (answer scanjob.Answer, err error) {
	const advice = "give it less to read, or review the code and drop --scan"
	switch limits := result.Limits; {
	case result.Status == StatusMemory:
		return answer, fmt.Errorf("the scan passed its memory limit of %d MiB; %s", scanMemory>>20, advice)
	case result.Status == StatusTimeout:
		return answer, fmt.Errorf("the scan passed its time limit of %g s; %s", limits.TimeoutMS/1000, advice)
	case result.Status == StatusOutput:
		return answer, fmt.Errorf("the scan passed its output limit of %d KiB; %s", limits.MaxOutputBytes>>10, advice)
	case result.ExitCode != 0:
		complaint, _, _ := strings.Cut(strings.TrimPrefix(result.Stderr, helper.Name+": "), "\n")
		return answer, fmt.Errorf("the scan failed with status %d: %.300s", result.ExitCode, complaint)
	case json.Unmarshal([]byte(result.Stdout), &answer) != nil, answer.Scanned == nil:
		return answer, errors.New("the scan's answer is malformed; install jail and jailctl from one release")
	case len(answer.Findings) == 0:
		return answer, nil
	}
	var list strings.Builder
	for _, finding := range answer.Findings[:min(len(answer.Findings), scanjob.MaxFindings)] {
		fmt.Fprintf(&list, " [%.1000s]", finding)
	}
	if len(answer.Findings) > scanjob.MaxFindings {
		list.WriteString(" and more, which jailctl scan lists")
	}
	return answer, errors.New(list.String()[1:] + "; change the code, or review it and drop --scan")
}

// asBytes keeps JSON from altering words that are not UTF-8.
func asBytes(words []string) [][]byte {
	all := make([][]byte, len(words))
	for i, word := range words {
		all[i] = []byte(word)
	}
	return all
}

// askScan gives the scan its request.
func (d *draft) askScan(scan *draft) error {
	request := scanjob.Request{Args: asBytes(d.cmd.Args), Scratch: scan.BareScratch, JudgeImports: len(d.policy.AllowPackages)+len(d.policy.PackageFiles) > 0}
	if d.gateway != nil {
		request.Packages = d.gateway.Packages()
	}
	for _, name := range slices.Sorted(maps.Keys(d.policy.Files)) {
		request.Inputs = append(request.Inputs, []byte(path.Join(request.Scratch, plan.WorkDir, name)))
	}
	for _, tree := range d.mounts.Trees() {
		if tree.Input {
			request.Inputs = append(request.Inputs, []byte(request.Scratch+tree.Place))
		}
	}
	for _, share := range scan.policy.ReadOnly {
		request.Shares = append(request.Shares, []byte(share.Target))
	}
	question, err := json.Marshal(request)
	scan.cmd.Stdin = bytes.NewReader(question)
	return err
}
