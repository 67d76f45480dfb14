package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	library "github.com/jail/jail/nsjail"
)

func init() {
	register("session", "/bin/true in a lasting sandbox, through the library", sessionThroughLibrary)
	register("session-cli", "/bin/true in a lasting sandbox, through jail --session", sessionThroughJail)
}

func sessionThroughLibrary(b *bench) error {
	ctx := context.Background()
	if err := os.Setenv("JAIL_HOME", filepath.Join(b.dir, "jail")); err != nil {
		return err
	}
	defer os.Unsetenv("JAIL_HOME")
	session, err := library.StartSession(ctx, &library.Cmd{Launcher: b.jail, Helper: b.jailctl})
	if err != nil {
		return err
	}
	// The streams are /dev/null, as they are for the bare run.
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	median, err := race(1000, b.contender("bare", "/bin/true"), contender{"in a session", func() error {
		cmd := session.Command(ctx, "/bin/true")
		cmd.Stdout, cmd.Stderr = null, null
		result, err := cmd.Run()
		if err == nil && result.ExitCode != 0 {
			err = fmt.Errorf("exit status %d", result.ExitCode)
		}
		return err
	}})
	result, closeErr := session.Close()
	if err != nil {
		return err
	}
	note("layers: %+v", result.Layers)
	atMost("in a session / bare", ratio(median["in a session"], median["bare"]), 2, "x")
	return closeErr
}

func sessionThroughJail(b *bench) error {
	bwrap := bubblewrap("/bin/true")
	if bwrap == nil {
		note("bwrap is not on PATH")
		return nil
	}
	out, err := b.command(b.jailctl, "session", "start", "--idle", "1m").Output()
	if err != nil {
		return fmt.Errorf("start a session: %w", err)
	}
	id := strings.TrimSpace(string(out))
	median, err := race(500, b.contender("jail --session", b.jail, "--session", id, "/bin/true"), b.contender("bubblewrap", bwrap...))
	stopErr := b.command(b.jailctl, "session", "stop", id).Run()
	if err != nil {
		return err
	}
	atMost("jail --session / bubblewrap", ratio(median["jail --session"], median["bubblewrap"]), 0.7, "x")
	return stopErr
}
