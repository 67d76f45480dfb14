package main

import (
	"io"
	"os"

	"github.com/jail/jail/seccomp/profile"
)

// compileProfile turns a profile on stdin into a filter on stdout.
func compileProfile([]string) error {
	text, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	program, err := profile.Compile(text)
	if err == nil {
		_, err = os.Stdout.Write(program)
	}
	return err
}
