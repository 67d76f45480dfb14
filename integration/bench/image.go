package main

import (
	"fmt"
	"os"
)

func init() { register("image", "start-up with --image, against the default root", imageStartup) }

func imageStartup(b *bench) error {
	// The same static program runs in both, so that only the root differs.
	const program = "/bin/busybox"
	content, err := os.ReadFile(program)
	if err != nil {
		note("%s is not installed", program)
		return nil
	}
	if err := b.write("tree"+program, string(content)); err != nil {
		return err
	}
	if out, err := b.command(b.jailctl, "image", "import", "bench", "./tree").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	median, err := race(200, b.contender("default root", b.jail, program, "true"), b.contender("--image", b.jail, "--image", "bench", program, "true"))
	if err != nil {
		return err
	}
	atMost("--image / default root", ratio(median["--image"], median["default root"]), 1.05, "x")
	return nil
}
