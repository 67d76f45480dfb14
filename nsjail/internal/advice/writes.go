package advice

import (
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail/internal/hostfs"
)

// Of the standard programs, writers change each file that they name, removers the folder that it is in, and copiers the last file.
var (
	writers  = []string{"chmod", "mkdir", "mkfifo", "tee", "touch", "truncate"}
	removers = []string{"mv", "rm", "rmdir"}
	copiers  = []string{"cp", "install", "ln", "rsync"}
)

// writtenWords guesses from a command's text which paths it writes. Only --trace can know.
func writtenWords(args []string) []string {
	written := writtenBy(args)
	for _, arg := range args[1:] {
		spaced := strings.NewReplacer(">", " > ", `"`, " ", "'", " ", ",", " ", "(", " ( ", ")", " ").Replace(arg)
		for command := range strings.FieldsFuncSeq(spaced, func(c rune) bool { return strings.ContainsRune(";|&\n", c) }) {
			written = append(written, writtenBy(strings.Fields(command))...)
		}
	}
	for i, word := range written {
		if !hostfs.Exists(word) { // a new file, in a folder that the host may have
			written[i] = path.Dir(word)
		}
	}
	return written
}

// writtenBy takes the words of one command in a shell, or of one statement in a script.
func writtenBy(words []string) (written []string) {
	if len(words) == 0 {
		return nil
	}
	program := path.Base(words[0])
	editsInPlace := slices.Contains([]string{"sed", "perl"}, program) && slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "-i") })
	for i := 1; i < len(words); i++ {
		word, before := words[i], words[i-1]
		isLast := i+1 == len(words)
		switch key, value, _ := strings.Cut(word, "="); {
		case key == "of", key == "--output":
			written = append(written, value)
		case strings.HasPrefix(word, "-"), word == ">":
		case before == ">", before == "--output", before == "-o" && !strings.HasSuffix(program, "grep"), slices.Contains(writers, program), isLast && slices.Contains(copiers, program):
			written = append(written, word)
		case editsInPlace && !hostfs.Exists(word): // its script
		case editsInPlace, slices.Contains(removers, program):
			written = append(written, path.Dir(path.Clean(word)))
		case before == "(" && !isLast && strings.Trim(words[i+1], "wax+bt") == "": // as in open(name, "w")
			written = append(written, word)
		case before == "(" && i > 1 && strings.Contains(words[i-2], "writeFile"):
			written = append(written, word)
		}
	}
	return slices.DeleteFunc(written, func(word string) bool { return word == "" })
}
