package scan

import (
	"path"
	"slices"
	"strings"
)

// A word is one argument of a command.
type word struct {
	text string
	line int
	// computed says that part of it is another command's output, and fetched
	// that it derives from the network.
	computed, fetched bool
}

// interpreted returns the language that a program runs.
func interpreted(program string) language {
	switch name := strings.TrimRight(path.Base(program), "0123456789."); name {
	case "python", "pypy":
		return python
	case "sh", "bash", "dash", "ash", "ksh", "zsh":
		return shell
	case "node", "nodejs":
		return javaScript
	}
	return unknown
}

// unwrap skips the programs that only run another, and returns them apart.
func unwrap(words []word) (command, wrappers []word) {
	for len(words) > 0 {
		// Each has the options that take a value.
		valued, wraps := map[string]string{
			"env": "-u -C", "sudo": "-u -g -C -D", "doas": "-u", "timeout": "-s -k", "nice": "-n", "xargs": "-I -n -P -d -L -a", "exec": "-a",
			"command": "", "builtin": "", "nohup": "", "setsid": "", "time": "", "busybox": "", "stdbuf": "-i -o -e",
		}[path.Base(words[0].text)]
		if !wraps || words[0].text == "command" && len(words) > 1 && strings.EqualFold(words[1].text, "-v") {
			break
		}
		wrappers, words = append(wrappers, words[0]), words[1:]
		for len(words) > 0 {
			text := words[0].text
			if listed(valued, text) && len(words) > 1 {
				words = words[1:]
			} else if !strings.Contains(text, "=") && strings.IndexAny(text, "-0123456789") != 0 {
				break
			}
			words = words[1:]
		}
	}
	return words, wrappers
}

// An invocation says where a command gets the code that it runs.
type invocation struct {
	lang    language
	code    *word
	scripts []word
	stdin   bool
}

func invocationOf(words []word) invocation {
	run := invocation{lang: interpreted(words[0].text)}
	if name := words[0].text; name == "source" || name == "." {
		run.lang = shell
	} else if run.lang == unknown && !listed("perl ruby php", path.Base(name)) {
		if strings.Contains(name, "/") {
			run.scripts = words[:1]
		}
		return run
	}
	valued := [...]string{python: "-W -X", shell: "-o -O +o --rcfile", javaScript: "-r --require --import --input-type"}[run.lang]
	for i := 1; i < len(words); i++ {
		arg, next := words[i], words[min(i+1, len(words)-1)]
		code, inline := inlineOption(run.lang, arg.text)
		switch {
		case inline && code != "":
			arg.text = code
			run.code = &arg
			return run
		case inline && run.lang == shell:
			if at := slices.IndexFunc(words[i+1:], func(w word) bool { return !strings.HasPrefix(w.text, "-") }); at >= 0 {
				run.code = &words[i+1+at]
			}
			return run
		case inline:
			run.code = &next
			return run
		case run.lang == python && arg.text == "-m":
			module := strings.ReplaceAll(next.text, ".", "/")
			run.scripts = []word{{text: module + ".py"}, {text: module + "/__main__.py"}}
			return run
		case arg.text == "-", arg.text == "/dev/stdin", run.lang == shell && arg.text == "-s":
			run.stdin = true
			return run
		case listed("--version -V --help", arg.text):
			return run
		case listed(valued, arg.text):
			i++
			if run.lang == javaScript {
				run.scripts = append(run.scripts, next)
			}
		case !strings.HasPrefix(arg.text, "-"):
			run.scripts = append(run.scripts, arg)
			return run
		}
	}
	run.stdin = true
	return run
}

// inlineOption reports whether an option says that code follows, and returns any that is joined to it.
func inlineOption(lang language, option string) (code string, inline bool) {
	letters, short := strings.CutPrefix(option, "-")
	switch lang {
	case shell:
		return "", short && !strings.HasPrefix(letters, "-") && strings.Contains(letters, "c")
	case python:
		code, inline = strings.CutPrefix(strings.TrimLeft(letters, "bBdEiIOPqsSuvx"), "c")
		return code, short && inline
	}
	name, code, _ := strings.Cut(option, "=")
	return code, listed("-e -p -pe --eval --print", name)
}
