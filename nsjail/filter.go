package nsjail

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/state"
	"github.com/jail/jail/rootfs"
	"github.com/jail/jail/seccomp"
)

// maxProfileBytes is the compiler's own limit.
const maxProfileBytes = 1 << 20

// writesToHost reports whether the program's files land on the host as they are.
func (s *spec) writesToHost() bool {
	return slices.ContainsFunc(s.shares, func(share rootfs.Entry) bool { return share.Kind == rootfs.Share && share.Writable })
}

// resolveSeccomp picks the filter. In a writable share the program owns what
// the caller owns, so set-id files are refused whatever the profile, or with none.
func (s *spec) resolveSeccomp() (err error) {
	if s.waives(Seccomp) && s.policy.Seccomp != "" {
		return fmt.Errorf("--seccomp %s contradicts --without seccomp; drop one", s.policy.Seccomp)
	}
	s.profile = cmp.Or(s.policy.Seccomp, "default")
	var builtin bool
	if s.waives(Seccomp) {
		s.profile = "none"
	} else if s.spawn.Filter, builtin = seccomp.Builtin(s.profile, s.writesToHost()); !builtin {
		err = s.resolveProfileFile()
	}
	if dumpsToHandler() {
		s.unconfine("a crash hands the program's memory to the host's core handler, since the hard limit on core files is 0; set only the soft one, with ulimit -Sc 0")
	}
	if !s.waives(Seccomp) {
		s.spawn.InitFilters = [][]byte{seccomp.Init()}
	} else if !s.setup.Bare {
		s.unconfine("the limits and priority of the sandbox's PID 1, and the limit on core dumps, can be changed")
	}
	if err != nil || !s.writesToHost() {
		return err
	}
	if !builtin {
		s.spawn.Guard = seccomp.SetIDGuard()
	}
	return errors.Join(s.protectCache(state.Filters), s.protectCache(state.Modules))
}

// resolveProfileFile gets a user's profile from the cache, or has jailctl compile it.
func (s *spec) resolveProfileFile() error {
	flag := "--seccomp " + s.profile
	text, err := readProfile(s.profile)
	if err != nil {
		return fmt.Errorf("%s: %w; give default, strict, or a file in Docker's format (--without seccomp waives the filter)", flag, cmp.Or(errors.Unwrap(err), err))
	}
	if source, err := rootfs.Resolve(s.profile); err == nil {
		s.protect(source.Path) // or the program could write the next run's rules
	}
	// Absolute, so that a file named "none" cannot pass for anything else in the result.
	if s.profile, err = hostPath(s.profile); err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	entry := newFilterEntry(text)
	if s.spawn.Filter = entry.load(); s.spawn.Filter != nil {
		return nil
	}
	program, err := s.cmd.askHelper(flag, text, "seccomp")
	if err != nil {
		return err
	}
	if !isFilter(program) {
		return errors.New(flag + ": jailctl did not answer with a filter; install jail and jailctl from one release")
	}
	s.spawn.Filter = program
	s.onPrepare = append(s.onPrepare, func(*run) error { entry.store(program); return nil })
	return nil
}

func readProfile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxProfileBytes+1))
}

func isFilter(program []byte) bool {
	return len(program) > 0 && len(program)%unix.SizeofSockFilter == 0 && len(program) <= unix.BPF_MAXINSNS*unix.SizeofSockFilter
}

// dumpsToHandler reports whether the core limit of 1, which alone stops a piped core_pattern, is needed and cannot be set.
func dumpsToHandler() bool {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_CORE, &limit) != nil || limit.Max > 0 {
		return false
	}
	pattern, _ := os.ReadFile("/proc/sys/kernel/core_pattern")
	return bytes.HasPrefix(pattern, []byte("|"))
}
