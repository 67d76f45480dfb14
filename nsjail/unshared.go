package nsjail

import (
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/jail/jail/rootfs"
)

// maxWordsChecked bounds the work that a long script causes.
const maxWordsChecked = 200

// noteUnsharedFiles looks through a failed command for host files that it
// names but could not see, the commonest reason for a failure.
func (r *run) noteUnsharedFiles() {
	if name := r.cmd.Args[0]; r.result.ExitCode == exitNotFound && !strings.Contains(name, "/") {
		for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
			if found := path.Join(folder, name); path.IsAbs(found) && exists(found) && !r.shows(found) {
				r.denials.add(Denial{Kind: "file", What: found, Hint: "--ro " + shellQuote(folder)})
				break
			}
		}
	}
	seen := map[string]bool{}
	for _, word := range pathWords(r.cmd.Args) {
		if seen[word] || len(seen) == maxWordsChecked {
			continue
		}
		if seen[word] = true; !exists(word) {
			continue
		}
		host, _ := filepath.Abs(word)
		inside, hint := host, "--ro "+shellQuote(word)
		if !path.IsAbs(word) {
			inside = path.Join(r.spawn.Dir, word)
			hint = "--ro " + shellQuote(word+":"+inside)
		}
		if !r.shows(inside) && !r.hasOwn(inside) && !r.imageHas(inside) && !r.files.copied(inside) {
			r.denials.add(Denial{Kind: "file", What: host, Hint: hint})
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
