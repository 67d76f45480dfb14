package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
)

func init() {
	register("memory", "the supervisor's peak RSS, after 256 MiB of output", memory)
	register("batch-memory", "the peak RSS of batch, after 10,000 jobs and after 100,000", batchMemory)
}

// watchMemory runs argv for as long as use takes, and then ends its input. The peak has to
// come from /proc while the process lives, since rusage would count its children too.
func (b *bench) watchMemory(argv []string, use func(stdin io.Writer, stdout io.Reader, peakMiB func() float64) error) error {
	cmd := b.command(argv...)
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	var readErr error
	err := use(stdin, stdout, func() (kib float64) {
		_, err := fmt.Sscan(firstLine(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid), "VmHWM:"), &kib)
		readErr = errors.Join(readErr, err)
		return kib / 1024
	})
	return errors.Join(err, readErr, stdin.Close(), cmd.Wait())
}

func memory(b *bench) error {
	const size = 256 << 20
	argv := []string{b.jail, "sh", "-c", fmt.Sprintf("head -c %d /dev/zero; cat", size)}
	return b.watchMemory(argv, func(_ io.Writer, stdout io.Reader, peakMiB func() float64) error {
		_, err := io.CopyN(io.Discard, stdout, size)
		if err == nil {
			atMost("supervisor", peakMiB(), 10, "MiB")
		}
		return err
	})
}

func batchMemory(b *bench) error {
	const few, many = 10_000, 100_000
	return b.watchMemory([]string{b.jailctl, "batch"}, func(stdin io.Writer, stdout io.Reader, peakMiB func() float64) error {
		go func() {
			for i := range many {
				fmt.Fprintf(stdin, trivialJob, i)
			}
		}()
		peaks, results := map[int]float64{}, bufio.NewScanner(stdout)
		for done := 1; done <= many; done++ {
			if !results.Scan() {
				return errors.Join(errors.New("the batch ended early"), results.Err())
			}
			if done == few || done == many {
				peaks[done] = peakMiB()
				note("%.1f MiB after %d jobs", peaks[done], done)
			}
		}
		atMost("100,000 jobs / 10,000", peaks[many]/peaks[few], 1.1, "x")
		return nil
	})
}
