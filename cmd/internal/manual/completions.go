package main

import (
	"fmt"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
)

// quote suits all three shells, for text with no backslash before a quote.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func spellings(option flags.Flag) []string {
	if option.Short == "" {
		return []string{"--" + option.Name}
	}
	return []string{"--" + option.Name, "-" + option.Short}
}

// valued lists the spellings of the options that take a value.
func valued(options []flags.Flag) (names []string) {
	for _, option := range options {
		if option.Value != "" {
			names = append(names, spellings(option)...)
		}
	}
	return names
}

func bashWords(words []string) string {
	return `mapfile -t COMPREPLY < <(compgen -W ` + quote(strings.Join(words, " ")) + ` -- "$word")`
}

// bashOptions completes an option or its value. An empty reply leaves bash to offer files.
func bashOptions(options []flags.Flag) string {
	script := "\tcase $previous in\n"
	var names []string
	for _, option := range options {
		names = append(names, "--"+option.Name)
		if words := choices(option); len(words) > 0 {
			script += "\t" + strings.Join(spellings(option), "|") + ") " + bashWords(words) + "; return ;;\n"
		} else if option.Value != "" {
			script += "\t" + strings.Join(spellings(option), "|") + ") return ;;\n"
		}
	}
	return script + "\tesac\n\tif [[ $word == -* ]]; then " + bashWords(names) + "; return; fi\n"
}

const bashLocals = "\tlocal word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]} i\n\tCOMPREPLY=()\n"

func bashJail(options []flags.Flag) string {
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

func bashJailctl(commands []program) string {
	var names []string
	var cases string
	for _, command := range commands {
		names = append(names, command.name)
		cases += "\t" + command.name + ")\n" + bashOptions(command.options)
		if len(command.verbs) > 0 {
			cases += "\tif ((COMP_CWORD == 2)); then " + bashWords(command.verbs) + "; fi\n"
		}
		cases += "\t;;\n"
	}
	return "_jailctl() {\n" + bashLocals + "\tif ((COMP_CWORD == 1)); then " + bashWords(names) + "; return; fi\n" +
		"\tcase ${COMP_WORDS[1]} in\n" + cases + "\tesac\n}\ncomplete -o default -F _jailctl jailctl\n"
}

func zshOptions(options []flags.Flag) (specs string) {
	escape := strings.NewReplacer("[", `\[`, "]", `\]`, ":", `\:`).Replace
	for _, option := range options {
		for i, spec := range spellings(option) {
			if option.List {
				spec = "*" + spec
			}
			value := ""
			if option.Value != "" {
				spec += []string{"=", "+"}[i]
				action := " "
				if words := choices(option); len(words) > 0 {
					action = "(" + strings.Join(words, " ") + ")"
				}
				if takesPath(option) && action != " " {
					action = `{compadd ` + strings.Trim(action, "()") + `; _files}`
				} else if takesPath(option) {
					action = "_files"
				}
				value = ":" + escape(option.Value) + ":" + action
			}
			specs += " \\\n\t" + quote(spec+"["+escape(option.Help)+"]"+value)
		}
	}
	return specs
}

func zshJail(options []flags.Flag) string {
	return "#compdef jail\n_arguments -S" + zshOptions(options) + " \\\n\t'(-)1:command:_command_names -e' '*::argument:_normal'\n"
}

func zshJailctl(commands []program) string {
	var names, cases string
	for _, command := range commands {
		names += "\t" + quote(command.name+":"+command.summary) + "\n"
		cases += command.name + ") _arguments" + zshOptions(command.options)
		if len(command.verbs) > 0 {
			cases += " '1:action:(" + strings.Join(command.verbs, " ") + ")'"
		}
		cases += " '*:file:_files' ;;\n"
	}
	return "#compdef jailctl\nlocal -a known=(\n" + names + ")\nif ((CURRENT == 2)); then\n\t_describe command known\n\treturn\nfi\n" +
		"shift words\n((CURRENT--))\ncase $words[1] in\n" + cases + "esac\n"
}

func fishOptions(prefix string, options []flags.Flag) (script string) {
	for _, option := range options {
		script += prefix + " -l " + option.Name
		if option.Short != "" {
			script += " -s " + option.Short
		}
		if takesPath(option) {
			script += " -r -F"
		} else if option.Value != "" {
			script += " -x"
		}
		if words := choices(option); len(words) > 0 {
			script += " -a " + quote(strings.Join(words, " "))
		}
		script += " -d " + quote(option.Help) + "\n"
	}
	return script
}

func fishJail(options []flags.Flag) string {
	return fishOptions("complete -c jail", options) +
		"complete -c jail -x -a '(__fish_complete_subcommand -- " + strings.Join(valued(options), " ") + ")'\n"
}

func fishJailctl(commands []program) (script string) {
	for _, command := range commands {
		script += fmt.Sprintf("complete -c jailctl -n __fish_use_subcommand -f -a %s -d %s\n", command.name, quote(command.summary))
		seen := "__fish_seen_subcommand_from " + command.name
		script += fishOptions("complete -c jailctl -n "+quote(seen), command.options)
		if verbs := strings.Join(command.verbs, " "); verbs != "" {
			script += "complete -c jailctl -f -n " + quote(seen+"; and not __fish_seen_subcommand_from "+verbs) + " -a " + quote(verbs) + "\n"
		}
	}
	return script
}
