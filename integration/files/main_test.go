// Package files tests --in, --out, --cow and the review of kept changes, from outside.
package files

import (
	"testing"

	"github.com/jail/jail/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// prelude gives a script a git that can commit, and short ways to list changes and trees.
const prelude = `
G='git -c user.name=t -c user.email=t@example.com -c init.defaultBranch=main'
changes() { jq -r --arg top "$PWD/" '.changes[] | "\(.kind) \(.path|ltrimstr($top))"'; }
tree() { (cd "$1" && find . -mindepth 1 -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort); }
`

func run(t *testing.T, cases []harness.Case) {
	for i := range cases {
		cases[i].Script = prelude + cases[i].Script
	}
	harness.Cases(t, cases)
}

var git = []string{"git"}
