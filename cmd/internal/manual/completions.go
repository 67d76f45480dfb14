package manual

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/nsjail/option"
)

// quote suits all three shells, for text with no backslash before a quote.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func spellings(flag *option.Option) []string {
	if flag.Short == "" {
		return []string{"--" + flag.Name}
	}
	return []string{"--" + flag.Name, "-" + flag.Short}
}

// valued lists the spellings of the flags that take a value.
func valued(options []*option.Option) (names []string) {
	for _, flag := range options {
		if flag.Value != "" {
			names = append(names, spellings(flag)...)
		}
	}
	return names
}

// takesPath reports whether a flag's value may be a file or folder.
func takesPath(flag *option.Option) bool {
	return slices.ContainsFunc([]string{"SRC", "DIR", "FILE", "PROFILE", "PATH", "RESULTS"}, func(word string) bool { return strings.Contains(flag.Value, word) })
}

// choices are the words to offer for a flag's value. A shell that has a word
// to offer may offer no files, so a value that is usually a FILE has none.
func choices(flag *option.Option) []string {
	if strings.HasPrefix(flag.Value, "FILE") {
		return nil
	}
	return flag.Keywords
}

func bashWords(words []string) string {
	return `mapfile -t COMPREPLY < <(compgen -W ` + quote(strings.Join(words, " ")) + ` -- "$word")`
}

// bashOptions completes a flag or its value. An empty reply leaves bash to offer files.
func bashOptions(options []*option.Option) string {
	script := "\tcase $previous in\n"
	var names []string
	for _, flag := range options {
		names = append(names, "--"+flag.Name)
		if words := choices(flag); len(words) > 0 {
			script += "\t" + strings.Join(spellings(flag), "|") + ") " + bashWords(words) + "; return ;;\n"
		} else if flag.Value != "" {
			script += "\t" + strings.Join(spellings(flag), "|") + ") return ;;\n"
		}
	}
	return script + "\tesac\n\tif [[ $word == -* ]]; then " + bashWords(names) + "; return; fi\n"
}

const bashLocals = "\tlocal word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]} i\n\tCOMPREPLY=()\n"

func bashJail(options []*option.Option) string {
	return "_jail() {\n" + bashLocals + `	# Flags end at the command. bash splits words at = and :.
	for ((i = 1; i < COMP_CWORD; i++)); do
		case ${COMP_WORDS[i]} in
		` + strings.Join(valued(options), "|") + `) [[ ${COMP_WORDS[i+1]} == = ]] || ((i++)) ;;
		=|:) ((i++)) ;;
		-*) ;;
		*) ! declare -F _command_offset >/dev/null || _command_offset "$i"; return ;;
		esac
	done
	[[ $previous != [=:] && $word != [=:] ]] || return
` + bashOptions(options) + `	mapfile -t COMPREPLY < <(compgen -c -- "$word")
}
complete -o default -F _jail jail
`
}

func bashJailctl(commands []Command) string {
	var names []string
	var cases string
	for _, command := range commands {
		names = append(names, command.Name)
		cases += "\t" + command.Name + ")\n" + bashOptions(command.flags)
		if len(command.Verbs) > 0 {
			cases += "\tif ((COMP_CWORD == 2)); then " + bashWords(command.Verbs) + "; fi\n"
		}
		cases += "\t;;\n"
	}
	return "_jailctl() {\n" + bashLocals + "\tif ((COMP_CWORD == 1)); then " + bashWords(names) + "; return; fi\n" +
		"\tcase ${COMP_WORDS[1]} in\n" + cases + "\tesac\n}\ncomplete -o default -F _jailctl jailctl\n"
}

func zshAction(flag *option.Option) string {
	switch words := strings.Join(choices(flag), " "); {
	case words != "" && takesPath(flag):
		return "{compadd " + words + "; _files}"
	case words != "":
		return "(" + words + ")"
	case takesPath(flag):
		return "_files"
	}
	return " "
}

func zshOptions(options []*option.Option) (specs string) {
	escape := strings.NewReplacer("[", `\[`, "]", `\]`, ":", `\:`).Replace
	for _, flag := range options {
		for i, spec := range spellings(flag) {
			if flags.Repeatable(flag) {
				spec = "*" + spec
			}
			value := ""
			if flag.Value != "" {
				spec += []string{"=", "+"}[i]
				value = ":" + escape(flag.Value) + ":" + zshAction(flag)
			}
			specs += " \\\n\t" + quote(spec+"["+escape(flag.Help)+"]"+value)
		}
	}
	return specs
}

func zshJail(options []*option.Option) string {
	return "#compdef jail\n_arguments -S" + zshOptions(options) + " \\\n\t'(-)1:command:_command_names -e' '*::argument:_normal'\n"
}

func zshJailctl(commands []Command) string {
	var names, cases string
	for _, command := range commands {
		names += "\t" + quote(command.Name+":"+command.Summary) + "\n"
		cases += command.Name + ") _arguments" + zshOptions(command.flags)
		if len(command.Verbs) > 0 {
			cases += " '1:action:(" + strings.Join(command.Verbs, " ") + ")'"
		}
		cases += " '*:file:_files' ;;\n"
	}
	return "#compdef jailctl\nlocal -a known=(\n" + names + ")\nif ((CURRENT == 2)); then\n\t_describe command known\n\treturn\nfi\n" +
		"shift words\n((CURRENT--))\ncase $words[1] in\n" + cases + "esac\n"
}

func fishOptions(prefix string, options []*option.Option) (script string) {
	for _, flag := range options {
		script += prefix + " -l " + flag.Name
		if flag.Short != "" {
			script += " -s " + flag.Short
		}
		if takesPath(flag) {
			script += " -r -F"
		} else if flag.Value != "" {
			script += " -x"
		}
		if words := choices(flag); len(words) > 0 {
			script += " -a " + quote(strings.Join(words, " "))
		}
		script += " -d " + quote(flag.Help) + "\n"
	}
	return script
}

func fishJail(options []*option.Option) string {
	return fishOptions("complete -c jail", options) +
		"complete -c jail -x -a '(__fish_complete_subcommand -- " + strings.Join(valued(options), " ") + ")'\n"
}

func fishJailctl(commands []Command) (script string) {
	for _, command := range commands {
		script += fmt.Sprintf("complete -c jailctl -n __fish_use_subcommand -f -a %s -d %s\n", command.Name, quote(command.Summary))
		seen := "__fish_seen_subcommand_from " + command.Name
		script += fishOptions("complete -c jailctl -n "+quote(seen), command.flags)
		if verbs := strings.Join(command.Verbs, " "); verbs != "" {
			script += "complete -c jailctl -f -n " + quote(seen+"; and not __fish_seen_subcommand_from "+verbs) + " -a " + quote(verbs) + "\n"
		}
	}
	return script
}
