package kernel

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// readSource takes a package from any file, so that it may be a pipe.
func readSource(source string) (parts, error) {
	if info, err := os.Stat(source); err == nil && info.IsDir() {
		return readFolder(source, "")
	}
	absolute, err := filepath.Abs(source)
	if err != nil {
		return nil, err
	}
	if release, isImage := strings.CutPrefix(path.Base(absolute), "vmlinuz-"); isImage && path.Base(path.Dir(absolute)) == "boot" {
		return readFolder(path.Dir(path.Dir(absolute)), release)
	}
	file, err := os.Open(source)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readPackage(file)
}

// readFolder reads the kernel of one release from a root, or its only one if release is empty.
func readFolder(root, release string) (parts, error) {
	find := func(patterns []string) (names []string) {
		for _, pattern := range patterns {
			for _, prefix := range []string{"", "usr/"} {
				found, _ := fs.Glob(os.DirFS(root), prefix+pattern)
				names = append(names, found...)
			}
		}
		return names
	}
	if release == "" {
		var releases []string
		for _, name := range find(imagePatterns) {
			releases = append(releases, releaseIn(name))
		}
		slices.Sort(releases)
		if releases = slices.Compact(releases); len(releases) == 0 {
			return nil, errNoKernel
		} else if len(releases) > 1 {
			return nil, fmt.Errorf("it holds the kernels %q; give the path of one boot/vmlinuz-*", releases)
		}
		release = releases[0]
	}
	p := parts{}
	for _, name := range find(slices.Concat(imagePatterns, otherPatterns)) {
		if releaseIn(name) == release {
			if err := p.addFile(root, name); err != nil {
				return nil, err
			}
		}
	}
	return p, nil
}

// releaseIn returns the release in a name that matches one of the patterns.
func releaseIn(name string) string {
	if _, rest, found := strings.Cut(name, "lib/modules/"); found {
		release, _, _ := strings.Cut(rest, "/")
		return release
	}
	_, release, _ := strings.Cut(name, "-")
	return release
}

func (p parts) addFile(root, name string) error {
	file, err := os.OpenFile(path.Join(root, name), os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO would block
	if errors.Is(err, fs.ErrNotExist) {                                                // a dangling symlink
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return p.add(name, file, info.Size())
}

// add keeps a file if a guest may need it.
func (p parts) add(name string, content io.Reader, size int64) error {
	name = strings.TrimPrefix(path.Clean("/" + name)[1:], "usr/")
	if !matchesAny(imagePatterns, name) && !matchesAny(otherPatterns, name) {
		return nil
	}
	delete(p, name)
	room := int64(maxParts)
	for _, kept := range p {
		room -= int64(len(kept))
	}
	if size > room {
		return tooLarge("the kernel, with its drivers,", maxParts)
	} else if len(p) >= maxFiles {
		return fmt.Errorf("its kernels and drivers are %w of %d files", errTooLarge, maxFiles)
	}
	p[name] = make([]byte, size)
	_, err := io.ReadFull(content, p[name])
	return err
}
