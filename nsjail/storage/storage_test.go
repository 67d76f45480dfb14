package storage

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestEveryFolderIsShown(t *testing.T) {
	files, _ := filepath.Glob("../state/*.go")
	var source []byte
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		source = append(source, text...)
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
