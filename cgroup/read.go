package cgroup

import (
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

func (f folder) read(name string) ([]byte, error) {
	fd, err := f.open(name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path.Join(f.path, name))
	defer file.Close()
	return io.ReadAll(file)
}

// number is [parseNumber] for a file.
func (f folder) number(name, key string) (int64, error) {
	text, err := f.read(name)
	if err != nil {
		return 0, err
	}
	n, err := parseNumber(string(text), key)
	return n, f.fail("read", name, err)
}
