package harness

import "testing"

// Script runs a bash script and checks its stdout, as [Output.WantLines] does. The script's exit
// status is not checked: echo the ones that matter.
func (c *Caller) Script(script, want string) Output {
	c.t.Helper()
	return c.Bash(script).Run().WantLines(want)
}

// A Case is a script for [Caller.Script], with the output it must give.
type Case struct {
	Name   string
	Short  bool     // also run under -short; for quick cases only
	Needs  []string // programs, as for [Need]
	Script string
	Want   string
}

// Cases runs every case for each caller, in parallel. Like [Each], it calls t.Parallel.
func Cases(t *testing.T, cases []Case) {
	t.Helper()
	t.Parallel()
	if len(cases) == 0 {
		t.Fatal("the table has no case")
	}
	for _, tc := range cases {
		t.Run(tc.Name, func(t *testing.T) {
			if !tc.Short {
				Long(t)
			}
			Need(t, tc.Needs...)
			Each(t, func(_ *testing.T, c *Caller) { c.Script(tc.Script, tc.Want) })
		})
	}
}
