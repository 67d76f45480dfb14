package scan

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/jail/jail/seccomp/textfile"
)

type sourceKey struct {
	path string
	lang language
}

// Path scans a file, or every file in a folder. Within a folder it follows no symlink.
func (s *Scanner) Path(name string) error {
	info, err := os.Stat(name)
	if err != nil {
		return err
	} else if !info.IsDir() {
		s.file(name, filepath.Dir(name), unknown)
		return nil
	}
	return filepath.WalkDir(name+"/", func(file string, entry fs.DirEntry, err error) error {
		switch shared := s.view != nil && s.view.shares[file]; {
		case shared && entry.IsDir(): // it is mounted in an input, but is no part of it
			return fs.SkipDir
		case shared:
		case err != nil:
			s.source(file, nil).report(0, kindUnscanned, reason(err))
		case entry.IsDir() && entry.Name() == ".git":
			return fs.SkipDir
		case entry.Type().IsRegular():
			s.file(file, name, unknown)
		case !entry.IsDir():
			s.Skipped++
		}
		return nil
	})
}

func reason(err error) string {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	return "it cannot be read: " + err.Error()
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

// file scans a file, whose own modules lie beneath top.
func (s *Scanner) file(name, top string, lang language) {
	if s.view != nil && len(s.findings) >= enoughFindings {
		return
	}
	src := s.source(name, func(module string) bool {
		for dir := filepath.Dir(name); ; dir = filepath.Dir(dir) {
			if exists(filepath.Join(dir, module)) {
				return true
			} else if dir == filepath.Clean(top) || dir == filepath.Dir(dir) {
				return s.view.has(module)
			}
		}
	})
	// Merely opening a pipe would wake its writer.
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		s.Skipped++
		return
	}
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		src.report(0, kindUnscanned, reason(err))
		return
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		s.Skipped++
		return
	}
	src.stream(file, lang)
}

func (s *source) stream(file io.Reader, lang language) {
	const headBytes = 256 // enough for a #! line
	decoded := textfile.NewReader(file)
	text, err := io.ReadAll(io.LimitReader(decoded, headBytes))
	if lang == unknown {
		lang = languageOf(s.file, string(text))
	}
	if err == nil && lang == unknown {
		s.Skipped++
		return
	}
	key := sourceKey{path.Clean(s.file), lang}
	if s.seen[key] {
		return
	}
	s.seen[key] = true
	s.Scanned++
	rest, restErr := io.ReadAll(io.LimitReader(decoded, maxFileBytes))
	text = append(text, rest...)
	if err = errors.Join(err, restErr); err != nil {
		s.report(0, kindUnscanned, reason(err))
	} else if len(text) > maxFileBytes {
		s.report(0, kindUnscanned, fmt.Sprintf("it is larger than %d MiB; split it up", maxFileBytes>>20))
	} else {
		s.parse(s, lang, string(text))
	}
}

// languageOf goes by the #! line, and failing that by the name.
func languageOf(name, head string) language {
	if line, _, _ := strings.Cut(head, "\n"); strings.HasPrefix(line, "#!") {
		for word := range strings.FieldsSeq(line[2:]) {
			if lang := interpreted(word); lang != unknown {
				return lang
			}
		}
	}
	switch path.Ext(name) {
	case ".py", ".pyw":
		return python
	case ".sh", ".bash":
		return shell
	case ".js", ".mjs", ".cjs":
		return javaScript
	}
	return unknown
}
