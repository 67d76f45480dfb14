package nsjail

import (
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/jail/jail/rootfs"
)

// maxWordsChecked bounds the work that a long script causes.
const maxWordsChecked = 200

// noteUnsharedFiles looks through a failed command for host files that it
// names but could not see, the commonest reason for a failure.
func (r *run) noteUnsharedFiles() {
	args := r.cmd.Args
	if r.result.ExitCode == exitNotFound && !strings.Contains(args[0], "/") && r.policy.Image == "" {
		if found := findOnPath(args[0]); found != "" && !r.shows(resolveLoosely(found)) {
			r.denials.add(Denial{Kind: "file", What: found, Hint: "--tool " + shellQuote(args[0])})
		}
	}
	if r.policy.Trace {
		if r.result.Status != StatusError {
			return // the trace knows better
		}
		args = args[:1]
	}
	places := sync.OnceValue(findSensitivePlaces)
	seen := map[string]bool{}
	for _, word := range pathWords(args) {
		if seen[word] || len(seen) == maxWordsChecked {
			continue
		}
		if seen[word] = true; !exists(word) {
			continue
		}
		w := want{inside: path.Clean(word)}
		if w.host, _ = filepath.Abs(word); !path.IsAbs(word) {
			w.inside = path.Join(r.spawn.Dir, word)
		}
		if !r.shows(w.inside) && !r.hasOwn(w.inside) && !r.imageHas(w.inside) && !r.files.copied(w.inside) {
			r.denials.add(w.denial(places()))
		}
	}
}

// hasOwn reports whether the sandbox has a folder of its own at path.
func (s *spec) hasOwn(inside string) bool {
	for _, entry := range s.setup.Root.Entries {
		if rootfs.Within(entry.Path, inside) {
			return true
		}
	}
	return false
}

// pathWords returns the arguments, and what looks like a path within them.
func pathWords(args []string) (words []string) {
	for i, arg := range args {
		if i > 0 || strings.Contains(arg, "/") {
			words = append(words, arg)
		}
		for word := range strings.FieldsFuncSeq(arg, func(c rune) bool { return strings.ContainsRune(" \t\n'\"=,;()<>|&", c) }) {
			if strings.ContainsAny(word, "./") && word != arg {
				words = append(words, word)
			}
		}
	}
	return words
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

// shellQuote writes a word so that it can be pasted into a shell.
func shellQuote(word string) string {
	if word != "" && !strings.ContainsAny(word, " \t\n'\"\\$`!*?[]{}()<>|&;#~") {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
