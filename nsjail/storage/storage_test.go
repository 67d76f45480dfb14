package storage

import (
	"os"
	"regexp"
	"testing"
)

func TestEveryFolderIsShown(t *testing.T) {
	source, err := os.ReadFile("../state/state.go")
	if err != nil {
		t.Fatal(err)
	}
	shown := map[string]bool{}
	for _, kind := range kinds {
		shown[kind.folder.Name] = true
	}
	declared := regexp.MustCompile(`= Folder\{\w+, "(.*?)"\}`).FindAllSubmatch(source, -1)
	for _, folder := range declared {
		if !shown[string(folder[1])] {
			t.Errorf("the folder %s has no row in kinds", folder[1])
		}
	}
	if len(declared) != len(kinds) {
		t.Errorf("package state has %d folders, and kinds has %d", len(declared), len(kinds))
	}
}
