package main

import (
	"slices"
	"strings"
	"testing"
)

const sample = `Usage: jailctl box start [--idle DUR] [--a | --b] | ls [--json]
       jailctl box pull [NAME] REF
Keeps boxes.

Flags:
  -j, --jobs N   how many
      --quiet    say less
`

func TestReadsACommandsHelp(t *testing.T) {
	box := program{name: "box"}
	box.read(sample)
	var options []string
	for _, option := range box.options {
		options = append(options, option.Short+"/"+option.Name+"/"+option.Value)
	}
	if want := []string{"j/jobs/N", "/quiet/", "h/help/", "/idle/DUR", "/a/", "/b/", "/json/"}; !slices.Equal(options, want) {
		t.Errorf("got %q, want %q", options, want)
	}
	if !slices.Equal(box.verbs, []string{"start", "ls", "pull"}) {
		t.Errorf("got the verbs %q", box.verbs)
	}
}

func FuzzHelp(f *testing.F) {
	f.Add(sample)
	f.Add("Commands:\n  box  Keeps boxes.\n.so other\n")
	f.Fuzz(func(t *testing.T, help string) {
		for _, command := range append(readCommands(help), program{name: "box"}, readJail(help)) {
			command.read(help)
			for _, option := range command.options {
				if strings.Trim(option.Name, "abcdefghijklmnopqrstuvwxyz-") != "" {
					t.Errorf("%q would need quoting in a shell", option.Name)
				}
			}
		}
		if text := "\n" + roff(help); strings.Contains(text, "\n.") || strings.Contains(text, "\n'") {
			t.Errorf("%q holds a request", text)
		}
	})
}
