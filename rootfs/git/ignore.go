package git

import (
	"fmt"
	"slices"
	"strings"

	"github.com/git-pkgs/gitignore"
)

// Patterns are lines as gitignore(5) describes them. The zero value matches nothing.
type Patterns struct{ matcher gitignore.Matcher }

// Add adds the lines of a file, for the paths beneath a folder. A later line overrides an earlier one.
func (p *Patterns) Add(folder, text string) {
	p.matcher.AddPatterns([]byte(text), strings.TrimPrefix(folder, "/"))
}

// Match reports whether a path, or a folder above it, matches. A pattern such as
// logs/ or *.pack must not tear a history apart, so a .git stands for all that it holds.
func (p *Patterns) Match(name string, isFolder bool) bool {
	if before, _, within := strings.Cut("/"+name, "/.git/"); within {
		name, isFolder = before+"/.git", true
	}
	return p.matcher.MatchPath(strings.TrimLeft(name, "/"), isFolder)
}

// ParseExcludes reads the values of --exclude, for paths relative to the host folder root.
// Beside a .gitignore's spellings it takes a shell's: ./build, and an absolute path in root.
func ParseExcludes(globs []string, root string) (*Patterns, error) {
	p := new(Patterns)
	for _, glob := range globs {
		line, negated := strings.CutPrefix(glob, "!")
		if rest, found := strings.CutPrefix(line, "./"); found {
			line = "/" + rest
		} else if rest, found := strings.CutPrefix(line, root+"/"); found {
			line = "/" + rest
		}
		switch {
		case strings.Trim(line, " /.") == "", slices.Contains(strings.Split(line, "/"), ".."):
			return nil, fmt.Errorf("--exclude %q names nothing in a shared folder; write a pattern as in a .gitignore, such as build/ or '*.log'", glob)
		case strings.ContainsAny(line, "\r\n"):
			return nil, fmt.Errorf("--exclude %q has a line break; give the flag once for each pattern", glob)
		case negated:
			line = "!" + line
		case line[0] == '#':
			line = `\` + line // it is no comment here
		}
		p.Add("", line)
		if problems := p.matcher.Errors(); len(problems) > 0 {
			return nil, fmt.Errorf("--exclude %q: %s; write a pattern as in a .gitignore", glob, problems[0].Message)
		}
	}
	return p, nil
}
