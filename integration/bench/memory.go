package main

import (
	"errors"
	"fmt"
	"io"
)

func init() { register("memory", "the supervisor's peak RSS, after 256 MiB of output", memory) }

func memory(b *bench) error {
	const size = 256 << 20
	// The program then waits for its input to end: rusage would count the children too, so the
	// figure has to come from /proc while the supervisor lives.
	cmd := b.command(b.jail, "sh", "-c", fmt.Sprintf("head -c %d /dev/zero; cat", size))
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	_, copyErr := io.CopyN(io.Discard, stdout, size)
	var kib float64
	_, scanErr := fmt.Sscan(firstLine(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid), "VmHWM:"), &kib)
	if err := errors.Join(copyErr, scanErr, stdin.Close(), cmd.Wait()); err != nil {
		return err
	}
	atMost("supervisor", kib/1024, 10, "MiB")
	return nil
}
