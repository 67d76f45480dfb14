package scan

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/jail/jail/nsjail/scanjob"
)

// enoughFindings are those that a refusal shows, and one to say that there are more.
const enoughFindings = scanjob.MaxFindings + 1

// ServeRun scans for jail --scan, in a sandbox that shows what the run will.
func ServeRun(in io.Reader, out io.Writer) error {
	var request scanjob.Request
	if err := json.NewDecoder(in).Decode(&request); err != nil {
		return err
	}
	answer := func(a scanjob.Answer, findings ...Finding) error {
		for _, finding := range findings[:min(len(findings), enoughFindings)] {
			finding.File = strings.TrimPrefix(finding.File, request.Scratch)
			a.Findings = append(a.Findings, finding.String())
		}
		return json.NewEncoder(out).Encode(a)
	}
	s := &Scanner{view: newView(request), seen: map[sourceKey]bool{}}
	if request.JudgeImports {
		s.Allowed = byKind(request.Packages)
	}
	s.parse = func(src *source, lang language, code string) {
		src.scanWatched(lang, code, func(reason string) {
			_ = answer(scanjob.Answer{Scanned: new(uint)}, Finding{File: src.file, Kind: kindUnscanned, What: reason})
			os.Exit(0)
		})
	}
	fromStdin := s.command(request.Args)
	for _, name := range request.Inputs {
		if err := s.Path(string(name)); err != nil {
			return err
		}
	}
	for ; len(s.view.named) > 0; s.view.named = s.view.named[1:] {
		s.script(s.view.named[0])
	}
	return answer(scanjob.Answer{Scanned: new(uint(s.Scanned)), FromStdin: fromStdin}, s.Findings()...)
}

// A view is the part of the sandbox that comes from the caller.
type view struct {
	dir            string
	inputs, shares map[string]bool
	// named are the scripts that commands name. They wait here so that only one file's tree is in memory.
	named []sourceKey
}

func newView(request scanjob.Request) *view {
	v := &view{inputs: map[string]bool{}, shares: map[string]bool{}}
	v.dir, _ = syscall.Getwd()
	for _, input := range request.Inputs {
		v.inputs[string(input)] = true
	}
	for _, share := range request.Shares {
		resolved, _ := filepath.EvalSymlinks(string(share))
		v.shares[string(share)], v.shares[resolved] = true, true
	}
	return v
}

// topOf returns the share or input that holds a clean path, or "".
func (v *view) topOf(name string) string {
	for ; len(name) > 1; name = path.Dir(name) {
		if v.inputs[name] || v.shares[name] {
			return name
		}
	}
	return ""
}

// has reports whether a name exists in the run's working folder.
func (v *view) has(name string) bool { return v != nil && exists(path.Join(v.dir, name)) }

// named notes a script that a command names. Outside a run there is no telling which file that is.
func (s *Scanner) named(name string, lang language) {
	if s.view != nil {
		s.view.named = append(s.view.named, sourceKey{name, lang})
	}
}

// script scans a named script, if the name or its target comes from the caller.
func (s *Scanner) script(script sourceKey) {
	full := script.path
	if !path.IsAbs(full) {
		full = s.view.dir + "/" + full
	}
	_, err := os.Stat(full)
	switch errors.Unwrap(err) {
	case syscall.ENOENT, syscall.ENOTDIR, syscall.ENAMETOOLONG, syscall.ELOOP, syscall.EINVAL:
		return // the name leads to no file
	}
	name := path.Clean(full)
	target, _ := filepath.EvalSymlinks(full)
	// After a symlink, .. means something else to the kernel than to path.Clean.
	if same, _ := filepath.EvalSymlinks(name); err == nil && (same != target || s.view.topOf(name) == "") {
		name = target
	}
	switch top := s.view.topOf(name); {
	case top == "":
	case err != nil: // the program may be able to change the mode that stops us
		s.source(name, nil).report(0, kindUnscanned, reason(err))
	case top == name:
		s.file(name, path.Dir(name), script.lang)
	default:
		s.file(name, top, script.lang)
	}
}

// command scans the code on a command line, and notes the scripts that it names.
// It reports whether the command takes its code from stdin.
func (s *Scanner) command(args [][]byte) (fromStdin bool) {
	words := make([]word, len(args))
	for i, arg := range args {
		words[i].text = string(arg)
	}
	words, _ = unwrap(words)
	if len(words) == 0 {
		return false
	}
	run := invocationOf(words)
	if run.code != nil {
		s.Scanned++
		s.parse(s.source("(command)", s.view.has), run.lang, run.code.text)
	}
	for _, script := range run.scripts {
		s.named(script.text, run.lang)
	}
	return run.stdin
}
