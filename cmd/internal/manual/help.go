package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/jail/jail/cmd/internal/flags"
)

// A program is what the help of jail, or of one of jailctl's commands, says.
type program struct {
	name, summary string
	help          string
	options       []flags.Flag
	// verbs are the words that may come first, as in "image import".
	verbs []string
}

var (
	optionLine  = regexp.MustCompile(`(?m)^ +(?:-(\w), )?--([a-z][a-z-]*)(?: (\S+))? {2,}(\S.*)$`)
	commandLine = regexp.MustCompile(`(?m)^  ([a-z]+) +(\S.*)$`)
	optionName  = regexp.MustCompile(`--([a-z][a-z-]*)( [A-Z]+)?`)
	bracketed   = regexp.MustCompile(`\[[^\]]*\]`)
)

// add adds an option unless it is there already.
func (p *program) add(option flags.Flag) {
	if !slices.ContainsFunc(p.options, func(known flags.Flag) bool { return known.Name == option.Name }) {
		p.options = append(p.options, option)
	}
}

func (p *program) addListed(group string) {
	for _, match := range optionLine.FindAllStringSubmatch(p.help, -1) {
		p.add(flags.Flag{Group: group, Short: match[1], Name: match[2], Value: match[3], Help: match[4]})
	}
	p.add(flags.Flag{Group: group, Short: "h", Name: "help", Help: "print a summary"})
}

// readJail adds to the policy's flags those that only jail has.
func readJail(help string) program {
	jail := program{name: "jail", help: help, options: flags.Table()}
	if lines := strings.Split(help, "\n"); len(lines) > 1 {
		jail.summary = lines[1]
	}
	jail.addListed(jail.options[len(jail.options)-1].Group)
	jail.add(flags.Flag{Group: jail.options[len(jail.options)-1].Group, Name: "help-all", Help: "describe every flag"})
	return jail
}

func readCommands(help string) (commands []program) {
	_, list, _ := strings.Cut(help, "Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for _, match := range commandLine.FindAllStringSubmatch(list, -1) {
		commands = append(commands, program{name: match[1], summary: match[2]})
	}
	return commands
}

// read fills in a command from its own help.
func (p *program) read(help string) {
	p.help = help
	p.addListed("")
	if strings.Contains(help, "[jail flags]") {
		for _, option := range flags.Table() {
			p.add(option)
		}
	}
	for line := range strings.Lines(help) {
		usage, found := strings.CutPrefix(strings.TrimSpace(strings.TrimPrefix(line, "Usage:")), "jailctl "+p.name+" ")
		if !found {
			continue
		}
		for _, match := range optionName.FindAllStringSubmatch(usage, -1) {
			p.add(flags.Flag{Name: match[1], Value: strings.TrimSpace(match[2])})
		}
		for form := range strings.SplitSeq(bracketed.ReplaceAllString(usage, ""), " | ") {
			verb, _, _ := strings.Cut(strings.TrimSpace(form), " ")
			if verb != "" && strings.Trim(verb, "abcdefghijklmnopqrstuvwxyz") == "" && !slices.Contains(p.verbs, verb) {
				p.verbs = append(p.verbs, verb)
			}
		}
	}
}

// choices are the fixed words that an option takes.
func choices(option flags.Flag) []string {
	const layers = "namespaces landlock seccomp cgroup"
	return strings.Fields(map[string]string{"LAYER": layers, "LEVEL": "native gvisor wasm", "PROFILE": "default strict"}[option.Value])
}

// takesPath reports whether an option's value may be a file or folder.
func takesPath(option flags.Flag) bool {
	return slices.ContainsFunc([]string{"SRC", "DIR", "FILE", "PATH", "RESULTS", "string"}, func(word string) bool { return strings.Contains(option.Value, word) })
}
