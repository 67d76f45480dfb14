// Package scanjob declares what the library and jailctl exchange for --scan.
//
// It is not an API, and may change in any release. Use package nsjail.
package scanjob

import "errors"

// MaxFindings is how many a refusal shows, which keeps it to a readable line.
const MaxFindings = 5

// ErrRefused begins the error of a run that the scan did not pass. The rest names only paths inside the sandbox.
var ErrRefused = errors.New("--scan: refused to run")

// A Request is what the job reads. Paths are those inside, as bytes since JSON alters text that is not UTF-8.
type Request struct {
	// Inputs are read whole, and of Shares only the scripts that Args name.
	Args, Inputs, Shares [][]byte
	// Scratch is what comes before /sandbox in a run without namespaces.
	Scratch string
	// Packages are the allowed ones, each KIND:NAME[@VERSION].
	JudgeImports bool
	Packages     []string
}

// An Answer is what it prints. A file may have taken the parser over, so none of it is trusted.
type Answer struct {
	Scanned   *uint
	FromStdin bool
	Findings  []string
}
