package advice

import (
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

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
	switch folder := path.Dir(m.host); {
	case m.inside == path.Join(plan.WorkDir, path.Base(m.host)) && !strings.Contains(name, ":"):
		hint = "--in " + plan.Quote(name)
	case m.inside == m.host && path.Base(folder) == "bin" && new(hostfs.Inspector).IsProgram(m.host):
		hint = "--tool " + plan.Quote(m.host)
	case m.inside == m.host && !strings.Contains(name, ":"):
		hint = "--ro " + plan.Quote(m.host)
	default:
		hint = "--ro " + plan.Quote(name+":"+m.inside)
	}
	if source, err := rootfs.Resolve(m.host); err == nil && places.Objection(source) != "" {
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
			recorder.Deny(wire.Denial{Kind: "file", What: found, Hint: "--tool " + plan.Quote(args[0])})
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
	seen := map[string]bool{}
	for _, word := range pathWords(args) {
		if seen[word] || len(seen) == maxWordsChecked {
			continue
		}
		seen[word] = true
		if !hostfs.Exists(word) {
			continue
		}
		m := missingPath{inside: hostfs.From(f.Spawn.Dir, word)}
		m.host, _ = filepath.Abs(word)
		if !v.Shows(m.inside) && !v.HasOwn(m.inside) && !v.ImageHas(m.inside) && !v.IsCopied(m.inside) {
			recorder.Deny(m.denial(places()))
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
