// Command generate writes the built-in programs and their listings to ./programs.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/compile"
	"github.com/jail/jail/seccomp/internal/fold"
	"github.com/jail/jail/seccomp/internal/policy"
)

func main() {
	files, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join("programs", name), content, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

func generate() (map[string][]byte, error) {
	files := map[string][]byte{}
	profiles := policy.Builtins()
	maps.Copy(profiles, policy.Own())
	for name, profile := range profiles {
		for _, arch := range []abi.Arch{abi.AMD64, abi.ARM64} {
			stem := name + "." + string(arch)
			raw, err := compile.Program(profile, arch)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", stem, err)
			}
			program, err := fold.Decode(raw)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", stem, err)
			}
			files[stem+".bpf"] = raw
			files[stem+".txt"] = fmt.Appendf(nil, "# Listing of %s.bpf, written by `go generate ./seccomp`. DO NOT EDIT.\n%s",
				stem, fold.Listing(program, arch.Name))
		}
	}
	return files, nil
}
