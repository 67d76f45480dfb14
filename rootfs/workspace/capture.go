package workspace

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"unicode/utf8"
)

const (
	maxCapturedBytes = 16 << 20
	// maxCapturedNames also bounds the paths, each of up to maxPath bytes.
	maxCapturedNames = 1000
)

// Capture reads into memory the regular files in the untrusted folder at path beneath base,
// and tells done of each by its relative path. It returns a line for each that it skipped.
func Capture(base *os.File, path string, done func(path, sha256 string, content []byte)) (skipped []string, err error) {
	c := &capturer{done: done}
	err = visitUntrusted(int(base.Fd()), path, func(top *entry) error {
		if top == nil {
			return nil
		}
		return c.folder(top, "")
	})
	return c.omitted.list(), err
}

type capturer struct {
	done    func(path, sha256 string, content []byte)
	count   int
	bytes   int64
	omitted omissions
}

func (c *capturer) folder(from *entry, path string) error {
	names, err := from.names()
	for _, name := range names {
		inner := join(path, name)
		if !c.omitted.within(&c.count, maxCapturedNames, "the output "+inner) {
			break
		} else if err := c.capture(from.fd, name, inner); err != nil {
			c.omitted.add("the output "+inner, err)
		}
	}
	return err
}

func (c *capturer) capture(dir int, name, path string) error {
	from, err := openUntrusted(dir, name)
	if err != nil {
		return err
	}
	defer from.close()
	switch err := checkExportable(from.kind(), path); {
	case err != nil:
		return err
	case !utf8.ValidString(name):
		return errors.New("its name is not UTF-8, so JSON cannot carry it")
	case from.kind() == Folder:
		return c.folder(from, path)
	case from.stat.Size > maxCapturedBytes-c.bytes:
		return fmt.Errorf("its %d bytes would take the total past %d MiB", from.stat.Size, maxCapturedBytes>>20)
	}
	c.bytes += from.stat.Size
	content := bytes.NewBuffer(make([]byte, 0, from.stat.Size))
	sum, _, err := from.copyTo(content)
	if err == nil {
		c.done(path, sum, content.Bytes())
	}
	return err
}
