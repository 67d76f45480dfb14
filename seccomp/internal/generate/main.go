// Command generate writes the built-in programs, their listings and those of the prefixes to ./programs.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/seccomp/internal/abi"
	"github.com/jail/jail/seccomp/internal/compile"
	"github.com/jail/jail/seccomp/internal/fold"
	"github.com/jail/jail/seccomp/internal/policy"
	"github.com/jail/jail/seccomp/internal/prefix"
)

func main() {
	files, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	for name, content := range files {
		if err := os.WriteFile("programs/"+name, content, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

func generate() (map[string][]byte, error) {
	files := map[string][]byte{}
	profiles := policy.Builtins()
	maps.Copy(profiles, policy.Own())
	for _, arch := range []abi.Arch{abi.AMD64, abi.ARM64} {
		list := func(name, subject string, program []unix.SockFilter) {
			files[name+"."+string(arch)+".txt"] = fmt.Appendf(nil, "# Listing of %s, written by `go generate ./seccomp`. DO NOT EDIT.\n%s",
				subject, fold.Listing(program, arch.Name))
		}
		for name, profile := range profiles {
			file := name + "." + string(arch) + ".bpf"
			raw, err := compile.Program(profile, arch)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
			program, _ := fold.Decode(raw) // Program encoded it
			files[file] = raw
			list(name, file, program)
		}
		list("prefix-allow", "prefix.Decide for --allow-syscall bpf", prefix.Decide(arch, []string{"bpf"}, unix.SECCOMP_RET_ALLOW))
		list("prefix-idle-chown", "prefix.IdleChown", prefix.IdleChown(arch))
		list("prefix-own-threads", "prefix.OwnThreads for the pid 0x1234", prefix.OwnThreads(arch, 0x1234))
		list("prefix-watch", "prefix.Watch for programs of 100 instructions", prefix.Watch(arch, 100))
	}
	return files, nil
}
