package cgroup

import (
	"slices"

	"golang.org/x/sys/unix"
)

func (f folder) read(name string) ([]byte, error) {
	fd, err := f.open(name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	var text []byte
	for {
		text = slices.Grow(text, 512)
		n, err := unix.Read(fd, text[len(text):cap(text)])
		if n <= 0 {
			return text, f.fail("read", name, err)
		}
		text = text[:len(text)+n]
	}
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
