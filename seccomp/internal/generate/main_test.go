package main

import (
	"bytes"
	"os"
	"testing"

	"github.com/jail/jail/seccomp/internal/compile"
	"github.com/jail/jail/seccomp/internal/filtertest"
)

func TestCommittedProgramsAreFresh(t *testing.T) {
	filtertest.Need(t, compile.Available())
	files, err := generate()
	filtertest.Must(t, err)
	for name, want := range files {
		if got, err := os.ReadFile("../../programs/" + name); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is stale or missing: run `go generate ./seccomp`", name)
		}
	}
	committed, err := os.ReadDir("../../programs")
	filtertest.Must(t, err)
	for _, file := range committed {
		if files[file.Name()] == nil {
			t.Errorf("no profile makes %s: remove it", file.Name())
		}
	}
}
