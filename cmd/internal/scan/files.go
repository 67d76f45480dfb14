package scan

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// headBytes is enough for a #! line.
const headBytes = 256

type sourceKey struct {
	path string
	lang language
}

// Path scans a file, or every file in a folder. Within a folder it follows no link.
func (s *Scanner) Path(name string) error {
	info, err := os.Stat(name)
	if err != nil {
		return err
	} else if !info.IsDir() {
		s.file(name, filepath.Dir(name), unknown)
		return nil
	}
	return filepath.WalkDir(name+"/", func(file string, entry fs.DirEntry, err error) error {
		switch {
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

// file scans a host file, whose own modules lie beneath top.
func (s *Scanner) file(name, top string, lang language) {
	src := s.source(name, func(wanted string) bool {
		for dir := filepath.Dir(name); ; dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join(dir, wanted)); err == nil {
				return true
			} else if dir == filepath.Clean(top) || dir == filepath.Dir(dir) {
				return s.view.has(wanted)
			}
		}
	})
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
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, headBytes))
	if lang == unknown {
		lang = languageOf(s.file, text)
	}
	if err == nil && lang == unknown {
		s.Skipped++
		return
	}
	key := sourceKey{path.Clean(s.file), lang}
	if s.seen[key] {
		return
	} else if s.seen == nil {
		s.seen = map[sourceKey]bool{}
	}
	s.seen[key] = true
	s.Scanned++
	rest, restErr := io.ReadAll(io.LimitReader(decoded, maxFileBytes))
	if err = errors.Join(err, restErr); err != nil {
		s.report(0, kindUnscanned, reason(err))
	} else if text = append(text, rest...); len(text) > maxFileBytes {
		s.report(0, kindUnscanned, fmt.Sprintf("it is larger than %d MiB; split it up", maxFileBytes>>20))
	} else {
		s.scan(lang, string(text))
	}
}

// languageOf goes by the #! line, and failing that by the name.
func languageOf(name string, head []byte) language {
	if line, _, _ := bytes.Cut(head, []byte("\n")); bytes.HasPrefix(line, []byte("#!")) {
		for word := range strings.FieldsSeq(string(line[2:])) {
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

// A View is the files that a sandboxed command sees.
type View struct {
	// Dir is the working folder inside.
	Dir string
	// Places maps paths inside to the host's.
	Places map[string]string
	// Texts maps paths inside to their content.
	Texts map[string][]byte
}

// hostPath returns "" for a file that does not come from the host.
func (v *View) hostPath(inside string) (file, top string) {
	for dir := inside; dir != "/"; dir = path.Dir(dir) {
		if top, shared := v.Places[dir]; shared {
			if _, err := os.Stat(top + inside[len(dir):]); err != nil {
				break
			}
			return top + inside[len(dir):], top
		}
	}
	return "", ""
}

func (v *View) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", v.Dir, name)
}

func (v *View) has(name string) bool {
	if v == nil {
		return false
	}
	name = v.absolute(name)
	for given := range v.Texts {
		if given == name || strings.HasPrefix(given, name+"/") {
			return true
		}
	}
	file, _ := v.hostPath(name)
	return file != ""
}

// named scans a script that a command names, if the view has it.
func (s *Scanner) named(name string, lang language) {
	if s.view == nil {
		return
	}
	name = s.view.absolute(name)
	if text, given := s.view.Texts[name]; given {
		s.source(name, func(wanted string) bool {
			return s.view.has(path.Join(path.Dir(name), wanted)) || s.view.has(wanted)
		}).stream(bytes.NewReader(text), lang)
	} else if file, top := s.view.hostPath(name); file != "" {
		if file == top {
			top = filepath.Dir(top)
		}
		s.file(file, top, lang)
	}
}

// Command scans the view's texts, the code on a command line, and the scripts
// that it names. It reports whether the command takes its code from stdin.
func (s *Scanner) Command(args []string, view *View) (fromStdin bool) {
	s.view = view
	for _, name := range slices.Sorted(maps.Keys(view.Texts)) {
		s.named(name, unknown)
	}
	words := make([]word, len(args))
	for i, arg := range args {
		words[i].text = arg
	}
	if words, _ = unwrap(words); len(words) == 0 {
		return false
	}
	run := invocationOf(words)
	if run.code != nil {
		s.Scanned++
		s.source("(command)", view.has).scan(run.lang, run.code.text)
	}
	for _, script := range run.scripts {
		s.named(script.text, run.lang)
	}
	return run.stdin
}
