package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
)

func init() { register("startup", "/bin/true, from start to exit", startup) }

func startup(b *bench) error {
	out, err := b.command(b.jail, "--json", "/bin/true").Output()
	var result struct{ Layers json.RawMessage }
	if err != nil || json.Unmarshal(out, &result) != nil {
		return fmt.Errorf("jail does not run here: %s", out)
	}
	note("layers: %s", result.Layers)

	contenders := []contender{b.contender("bare", "/bin/true"), b.contender("jail --version", b.jail, "--version"), b.contender("jail", b.jail, "/bin/true")}
	bwrap := bubblewrap("/bin/true")
	if bwrap != nil {
		contenders = append(contenders, b.contender("bubblewrap", bwrap...))
	} else {
		note("bwrap is not on PATH")
	}
	peer, limited := nsjail("/bin/true")
	if peer != nil {
		contenders = append(contenders, b.contender("nsjail", peer...))
	} else {
		note("nsjail is not on PATH")
	}

	for line := range strings.Lines(os.Getenv("JAIL_BENCH_ALSO")) {
		contenders = append(contenders, b.contender(strings.TrimSpace(line), strings.Fields(line)...))
	}

	median, err := race(500, contenders...)
	if err != nil {
		return err
	}
	if bwrap != nil {
		atMost("jail / bubblewrap", ratio(median["jail"], median["bubblewrap"]), 1.2, "x")
	}
	if limited {
		atMost("jail / nsjail", ratio(median["jail"], median["nsjail"]), 0.8, "x")
	} else if peer != nil {
		note("jail / nsjail is %.2f x, with no target: nsjail has no cgroups here", ratio(median["jail"], median["nsjail"]))
	}
	return nil
}
