package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

func init() {
	register("batch", "200 jobs of /bin/true, against bubblewrap under xargs", batch)
	register("batch-memory", "the peak RSS of batch, after 10,000 jobs and after 100,000", batchMemory)
}

const trivialJob = `{"id": %d, "argv": ["/bin/true"]}` + "\n"

func batch(b *bench) error {
	const count = 200
	var jobs, numbers strings.Builder
	for i := range count {
		fmt.Fprintf(&jobs, trivialJob, i)
		fmt.Fprintln(&numbers, i)
	}
	for name, text := range map[string]string{"jobs": jobs.String(), "numbers": numbers.String()} {
		if err := os.WriteFile(filepath.Join(b.dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	for _, parallel := range []string{"2", "32"} {
		ours, theirs := "batch -j "+parallel, "bubblewrap, xargs -P "+parallel
		contenders := []contender{b.contender(ours, b.jailctl, "batch", "-j", parallel, "jobs")}
		if line := bubblewrap("/bin/true"); line != nil {
			contenders = append(contenders, b.contender(theirs, append([]string{"xargs", "-a", "numbers", "-n", "1", "-P", parallel}, line...)...))
		}
		median, err := race(3, contenders...)
		if err != nil {
			return err
		}
		note("%.0f jobs a second", count/median[ours].Seconds())
		if len(contenders) > 1 {
			note("batch takes %.2f times as long as bubblewrap", ratio(median[ours], median[theirs]))
		}
	}
	return nil
}

// batchMemory reads both figures from one process, whose input stays open meanwhile.
func batchMemory(b *bench) error {
	marks := []int{10_000, 100_000}
	cmd := b.command(b.jailctl, "batch")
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
	go func() {
		for i := range marks[1] {
			fmt.Fprintf(stdin, trivialJob, i)
		}
	}()
	var peaks []float64
	results := bufio.NewScanner(stdout)
	for done := 1; len(peaks) < len(marks) && results.Scan(); done++ {
		if done == marks[len(peaks)] {
			kib, _ := strconv.ParseFloat(strings.TrimSuffix(firstLine(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid), "VmHWM:"), " kB"), 64)
			note("%.1f MiB after %d jobs", kib/1024, done)
			peaks = append(peaks, kib)
		}
	}
	if err := errors.Join(results.Err(), stdin.Close(), cmd.Wait()); err != nil || len(peaks) < len(marks) {
		return errors.Join(errors.New("the batch did not finish cleanly"), err)
	}
	atMost("100,000 jobs / 10,000", peaks[1]/peaks[0], 1.1, "x")
	return nil
}
