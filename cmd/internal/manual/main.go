// Command manual writes the man pages and shell completions, from the table of
// flags and the built programs' own help.
//
//	manual BIN SHARE
//
// BIN holds jail and jailctl, and SHARE is laid out as /usr/share is.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: manual BIN SHARE")
		os.Exit(2)
	}
	if err := write(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "manual:", err)
		os.Exit(1)
	}
}

func write(bin, share string) (failure error) {
	help := func(program string, args ...string) string {
		text, err := exec.Command(filepath.Join(bin, program), args...).Output()
		if err != nil {
			failure = errors.Join(failure, fmt.Errorf("%s %v: %w", program, args, err))
		}
		return string(text)
	}
	jail := readJail(help("jail", "--help-all"))
	commands := readCommands(help("jailctl", "--help"))
	for i := range commands {
		commands[i].read(help("jailctl", commands[i].name, "--help"))
	}
	if failure != nil {
		return failure
	}
	for name, text := range map[string]string{
		"man/man1/jail.1":                        jailPage(jail),
		"man/man1/jailctl.1":                     jailctlPage(commands),
		"bash-completion/completions/jail":       bashJail(jail.options),
		"bash-completion/completions/jailctl":    bashJailctl(commands),
		"zsh/site-functions/_jail":               zshJail(jail.options),
		"zsh/site-functions/_jailctl":            zshJailctl(commands),
		"fish/vendor_completions.d/jail.fish":    fishJail(jail.options),
		"fish/vendor_completions.d/jailctl.fish": fishJailctl(commands),
	} {
		name = filepath.Join(share, name)
		failure = errors.Join(failure, os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644))
	}
	return failure
}
