package manual

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/nsjail/option"
)

// A Command describes one of jailctl's commands.
type Command struct {
	Name, Summary string
	// Help is what its --help prints.
	Help string
	// Verbs are the words that may come first, as in "image import".
	Verbs []string
	flags []*option.Option
}

// AddFlags adds the flags of the command, or of one of its verbs.
func (c *Command) AddFlags(set *pflag.FlagSet, takesPolicy bool) {
	if takesPolicy {
		c.flags = append(c.flags, flags.Table()...)
	}
	set.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || slices.ContainsFunc(c.flags, func(known *option.Option) bool { return known.Name == flag.Name }) {
			return
		}
		value, help := pflag.UnquoteUsage(flag)
		if flag.NoOptDefVal != "" {
			value = ""
		}
		c.flags = append(c.flags, &option.Option{Name: flag.Name, Short: flag.Shorthand, Value: value, Help: help})
	})
}

// Install writes the man pages and completions under share, which is laid out as /usr/share is.
func Install(share string, commands []Command) (err error) {
	help := &option.Option{Group: "Reporting", Name: "help", Short: "h", Help: "print a summary"}
	jail := append(jailFlags(), help, &option.Option{Group: "Reporting", Name: "help-all", Help: "describe every flag"})
	for i := range commands {
		commands[i].flags = append(commands[i].flags, help)
	}
	for name, text := range map[string]string{
		"man/man1/jail.1":                        jailPage(jail),
		"man/man1/jailctl.1":                     jailctlPage(commands),
		"bash-completion/completions/jail":       bashJail(jail),
		"bash-completion/completions/jailctl":    bashJailctl(commands),
		"zsh/site-functions/_jail":               zshJail(jail),
		"zsh/site-functions/_jailctl":            zshJailctl(commands),
		"fish/vendor_completions.d/jail.fish":    fishJail(jail),
		"fish/vendor_completions.d/jailctl.fish": fishJailctl(commands),
	} {
		name = filepath.Join(share, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644))
	}
	return err
}
