package advice

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jail/jail/nsjail/internal/hostfs"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/sandbox"
	"github.com/jail/jail/nsjail/internal/toolchain"
	"github.com/jail/jail/nsjail/internal/wire"
	"github.com/jail/jail/rootfs"
)

// A missingPath is a host path that the program expected to find at inside.
type missingPath struct {
	host, inside string
	count        int
	// written says that the program meant to change it, or to make a file in it.
	written bool
}

// systemTops are too wide to suggest sharing whole.
var systemTops = []string{"/", "/etc", "/home", "/opt", "/tmp", "/usr", "/var", "/var/cache", "/var/lib", "/var/log", "/var/tmp"}

// isSystemPath reports whether a host path is the machine's, and not one of the caller's own.
func isSystemPath(name string) bool {
	within := func(folder string) bool { return rootfs.Within(name, folder) }
	if home := hostfs.ResolveExisting(os.Getenv("HOME")); path.IsAbs(os.Getenv("HOME")) && home != "/" && within(home) || within("/var/tmp") {
		return false
	}
	return slices.Contains(systemTops, name) || slices.ContainsFunc([]string{"/boot", "/dev", "/etc", "/proc", "/root", "/run", "/sys", "/usr", "/var"}, within)
}

// denial names the flag that best shows a missing path.
func (m missingPath) denial(places *mounts.Sensitive) wire.Denial {
	cwd, _ := os.Getwd()
	name, local := strings.CutPrefix(m.host, cwd+"/")
	if m.host == cwd {
		name = "."
	} else if !local || strings.HasPrefix(name, "-") {
		name = m.host
	}
	var hint string
	share := "--ro "
	if m.written {
		share = "--rw "
	}
	switch folder := path.Dir(m.host); {
	case m.written && isSystemPath(m.host):
		return wire.Denial{Kind: "file", What: m.host, Count: m.count}
	case m.inside == path.Join(plan.WorkDir, path.Base(m.host)) && !strings.Contains(name, ":"):
		hint = "--in " + hostfs.Quote(name)
	case !m.written && m.inside == m.host && path.Base(folder) == "bin" && new(hostfs.Inspector).IsProgram(m.host):
		hint = "--tool " + hostfs.Quote(m.host)
	case m.inside == m.host && !strings.Contains(name, ":"):
		hint = share + hostfs.Quote(m.host)
	default:
		hint = share + hostfs.Quote(name+":"+m.inside)
	}
	source, err := rootfs.Resolve(m.host)
	switch kind := source.Mode & unix.S_IFMT; {
	case err != nil, kind != unix.S_IFDIR && kind != unix.S_IFREG, unix.Access(m.host, unix.R_OK) != nil:
		hint = "" // no share would help
	case places.Objection(source) == "":
	case m.written, isSystemPath(source.Path):
		hint = "" // --allow-secrets uncovers the credentials in every share, so it is offered only for reading the caller's own
	default:
		hint += " --allow-secrets"
	}
	return wire.Denial{Kind: "file", What: m.host, Count: m.count, Hint: hint}
}

// A Failure is a command that failed, and what it could see.
type Failure struct {
	Spawn   wire.Spawn
	View    *mounts.View
	Verdict sandbox.Verdict
	// InImage says that an image was the root, and Traced that a [Trace] ran.
	InImage, Traced bool
}

// DenyUnsharedFiles looks through the command for host files that it
// names but could not see, the commonest reason for a failure.
func (f Failure) DenyUnsharedFiles(recorder *sandbox.Recorder) {
	v, args := f.View, f.Spawn.Args
	if f.Verdict.ExitCode == sandbox.ExitNotFound && !strings.Contains(args[0], "/") && !f.InImage {
		if found := toolchain.Find(args[0]); found != "" && !v.Shows(hostfs.ResolveExisting(found)) {
			recorder.Deny(wire.Denial{Kind: "file", What: found, Hint: "--tool " + hostfs.Quote(args[0])})
		}
	}
	if f.Traced {
		if f.Verdict.Status != sandbox.Failed {
			return // the trace has listed what the program really missed
		}
		args = args[:1]
	}
	places := sync.OnceValue(mounts.FindSensitive)
	const maxWordsChecked = 200 // bounds the work that a long script causes
	seen, written := map[string]bool{}, writtenWords(args)
	var writable []string
	for i, word := range slices.Concat(written, pathWords(args)) {
		if seen[word] || len(seen) == maxWordsChecked {
			continue
		}
		seen[word] = true
		m := missingPath{inside: hostfs.From(f.Spawn.Dir, word), written: i < len(written)}
		m.host, _ = filepath.Abs(word)
		isInside := v.Shows(m.inside) || v.HasOwn(m.inside) || v.BaseHas(m.inside) || v.IsCopied(m.inside)
		if !hostfs.Exists(word) || isInside || slices.ContainsFunc(writable, func(top string) bool { return rootfs.Within(m.inside, top) }) {
			continue
		}
		recorder.Deny(m.denial(places()))
		if m.written {
			writable = append(writable, m.inside)
		}
	}
}

// pathWords returns the arguments, and what looks like a path within them.
func pathWords(args []string) (words []string) {
	for i, arg := range args {
		if i > 0 || strings.Contains(arg, "/") {
			words = append(words, arg)
		}
		for word := range strings.FieldsFuncSeq(arg, func(c rune) bool { return strings.ContainsRune(" \t\n'\"=,;()<>|&", c) }) {
			if strings.ContainsAny(word, "./") && word != arg {
				words = append(words, word)
			}
		}
	}
	return words
}
