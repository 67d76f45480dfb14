// Package scan reads Python, shell and JavaScript for what a reviewer would
// want to see before running them. It is advice, not a boundary.
//
// Python and JavaScript are parsed and lowered to one small form (node.go),
// which one analysis reads (flow.go) under each language's table of names
// (names.go). Shell has an analysis of its own. Code that one language hands to
// another is scanned in turn.
//
// The parsers never run in the caller's process. jail --scan starts this package
// in a sandbox that shows what the run will (run.go), and jailctl scan sends each
// file to one that shows nothing (parser.go).
package scan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

const (
	kindSpawn       = "spawn"
	kindEval        = "eval"
	kindNetwork     = "network"
	kindCredential  = "credential"
	kindDownloadRun = "download-run"
	kindImport      = "import"
	kindUnscanned   = "unscanned"
)

var kinds = []string{kindSpawn, kindEval, kindNetwork, kindCredential, kindDownloadRun, kindImport, kindUnscanned}

type Finding struct {
	File string `json:"file"`
	// Line is 0 for the file as a whole.
	Line int    `json:"line"`
	Kind string `json:"kind"`
	What string `json:"what"`

	// module, if set, is a Python module that is no finding if it lies beside the file.
	module string
}

func (f Finding) String() string {
	if f.Line == 0 {
		return fmt.Sprintf("%s: %s: %s", f.File, f.Kind, f.What)
	}
	return fmt.Sprintf("%s:%d: %s: %s", f.File, f.Line, f.Kind, f.What)
}

type language int

const (
	unknown language = iota
	python
	shell
	javaScript
)

type Scanner struct {
	// Allowed holds package names by kind, "pypi" or "npm". If it is nil,
	// imports are not judged.
	Allowed map[string][]string
	// Scanned and Skipped count sources, and files in no language known here.
	Scanned, Skipped int

	// Close ends the parsers' process.
	Close func()

	// parse has a source scanned, in this process or in another.
	parse    func(src *source, lang language, code string)
	findings map[Finding]bool
	seen     map[sourceKey]bool
	view     *view // nil unless the scan is for a run
}

// Findings lists what was found, in order of file and line.
func (s *Scanner) Findings() []Finding {
	return slices.SortedFunc(maps.Keys(s.findings), func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.What, b.What))
	})
}

// A source is a file, or code embedded in one.
type source struct {
	*Scanner
	file string
	// hasFile reports whether a relative name exists beside the file, or in a folder above it.
	hasFile func(name string) bool
	// lineOf turns a line of this code into one of the file.
	lineOf    func(int) int
	embedding int
	*budget
}

func (s *Scanner) source(file string, hasFile func(string) bool) *source {
	return &source{Scanner: s, file: file, hasFile: hasFile, budget: new(budget), lineOf: func(line int) int { return line }}
}

func (s *source) report(line int, kind, what string) {
	s.add(Finding{Line: line, Kind: kind, What: what})
}

func (s *source) add(f Finding) {
	if f.module != "" && slices.ContainsFunc([]string{f.module, f.module + ".py", "src/" + f.module}, s.hasFile) {
		return
	}
	if s.findings == nil {
		s.findings = map[Finding]bool{}
	}
	f.File, f.Line, f.What = s.file, s.lineOf(f.Line), fmt.Sprintf("%.200s", f.What)
	s.findings[f] = true
}

// A syntaxError is why code could not be scanned.
type syntaxError struct {
	line int
	text string
}

func (e *syntaxError) Error() string { return e.text }

func tooDeep(line int) error { return &syntaxError{line, "it is nested too deeply; split it up"} }

// scan reports what is in code, or that it could not tell.
func (s *source) scan(lang language, code string) {
	err := s.read(lang, code)
	if over := s.exceeded(); over != nil && s.embedding > 0 {
		return // the file as a whole is reported
	} else if over != nil {
		err = over
	}
	if err != nil {
		line := 0
		if syntax, ok := errors.AsType[*syntaxError](err); ok {
			line = syntax.line
		}
		s.report(line, kindUnscanned, err.Error())
	}
}

func (s *source) read(lang language, code string) error {
	if s.embedding > maxEmbedding {
		return tooDeep(1)
	} else if err := s.chargeCode(code); err != nil {
		return err
	}
	if lang == shell {
		return s.readShell(code)
	}
	lower, table := lowerPython, pythonNames()
	if lang == javaScript {
		lower, table = lowerJavaScript, javaScriptNames()
	}
	program, err := lower(code)
	if err == nil {
		s.follow(program, table)
	}
	return err
}

// embedded is the source for code that starts on a line of s. Unless it is
// written out there line for line, all of it counts as on that line.
func (s *source) embedded(first int, verbatim bool) *source {
	inner := *s
	inner.embedding++
	inner.lineOf = func(line int) int {
		if verbatim && line > 0 {
			return s.lineOf(first + line - 1)
		}
		return s.lineOf(first)
	}
	return &inner
}
