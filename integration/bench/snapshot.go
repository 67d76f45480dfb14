package main

import (
	"cmp"
	"fmt"
	"strings"
)

func init() {
	register("snapshot", "start-up from a snapshot of 1 GB in 50,000 files, against a plain start", snapshotStartup)
}

func snapshotStartup(b *bench) error {
	out, err := b.command(b.jailctl, "session", "start", "--idle", "1m", "--disk", "2G", "--disk-backed").Output()
	if err != nil {
		return fmt.Errorf("start a session: %w", err)
	}
	id := strings.TrimSpace(string(out))
	const fill = `for d in $(seq 100); do mkdir $d; head -c 10240000 /dev/urandom | split -a 3 -b 20480 - $d/; done`
	err = b.contender("fill", b.jail, "--session", id, "sh", "-ec", fill).run()
	if err == nil {
		_, err = race(1, b.contender("snapshot save", b.jailctl, "snapshot", "save", id, "bench"))
	}
	if stopErr := b.command(b.jailctl, "session", "stop", id).Run(); err != nil || stopErr != nil {
		return fmt.Errorf("make the snapshot: %w", cmp.Or(err, stopErr))
	}
	median, err := race(200, b.contender("plain", b.jail, "/bin/true"), b.contender("--from", b.jail, "--from", "bench", "/bin/true"))
	if err != nil {
		return err
	}
	atMost("--from / plain", ratio(median["--from"], median["plain"]), 2, "x")
	return nil
}
