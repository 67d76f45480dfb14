package state

import (
	"io"
	"os"
	"path/filepath"
)

// Store writes a file of a cache, whole or not at all. It ignores failure, which only costs making the content again.
func (f Folder) Store(name string, content io.Reader, size int64) {
	dir, err := f.Make()
	if err != nil {
		return
	}
	file, err := os.CreateTemp(dir, "partial-")
	if err != nil {
		return
	}
	_, err = io.CopyN(file, content, size)
	if file.Close() != nil || err != nil || os.Rename(file.Name(), filepath.Join(dir, name)) != nil {
		_ = os.Remove(file.Name())
	}
}
