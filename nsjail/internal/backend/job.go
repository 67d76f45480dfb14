package backend

import (
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/jail/jail/landlock"
	"github.com/jail/jail/nsjail/internal/helper"
	"github.com/jail/jail/nsjail/internal/mounts"
	"github.com/jail/jail/nsjail/internal/plan"
	"github.com/jail/jail/nsjail/internal/wire"
)

// RunJob makes a finished plan start one of jailctl's jobs in place of its program.
// Like an engine, the job gets no environment that an image or the caller chose.
// programs.Helper must be resolved.
func RunJob(b *plan.Builder, editor *mounts.Editor, programs helper.Programs, job string, inImage bool) error {
	b.Spawn.Args, b.Spawn.Env = append([]string{wire.EngineProgram}, helper.Args(job)...), []string{"GOMAXPROCS=2"}
	readable := wire.EngineDir
	switch {
	case b.Setup.Bare:
		// Root's program runs as a user who may be unable to walk the path, so the caller made jailctl PID 1.
		b.Spawn.Args[0], readable = helper.Self, programs.Helper
	case editor.HasOwn(wire.EngineDir):
		return errors.New(wire.EngineDir + " is kept for jailctl; give the share another place with SRC:DST")
	default:
		if err := editor.AddProgram(programs.Helper, wire.EngineProgram); err != nil {
			return err
		}
	}
	if b.Setup.Landlock != nil {
		b.Setup.Landlock.Rules = append(b.Setup.Landlock.Rules, landlock.Rule{Path: readable, Access: landlock.Read})
	}
	if inImage {
		return addLibraries(b, editor, programs)
	}
	return nil
}

// addLibraries gives a jailctl that is not static the host's loader and
// libraries: an image may lack them, and its own could forge the job's answer.
func addLibraries(b *plan.Builder, editor *mounts.Editor, programs helper.Programs) error {
	answer, err := programs.Ask("list jailctl's libraries", nil, "libraries")
	if err != nil {
		return err
	}
	var libraries []string
	if err := json.Unmarshal(answer, &libraries); err != nil || len(libraries) == 0 {
		return err
	}
	places := make([]string, len(libraries))
	for i, library := range libraries {
		places[i] = wire.EngineDir + "/lib/" + path.Base(library)
		if err := editor.AddProgram(library, places[i]); err != nil {
			return err
		}
	}
	// A preloaded library answers to its soname, so the loader searches for none; see ld.so(8).
	b.Spawn.Args = slices.Insert(b.Spawn.Args, 0, places[0])
	b.Spawn.Env = append(b.Spawn.Env, "LD_PRELOAD="+strings.Join(places[1:], ":"))
	editor.AddFile("/etc/ld.so.preload", "")
	return nil
}
