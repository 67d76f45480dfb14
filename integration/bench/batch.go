package main

import (
	"errors"
	"fmt"
	"strings"
)

func init() { register("batch", "200 jobs of /bin/true, against bubblewrap under xargs", batch) }

const trivialJob = `{"id": %d, "argv": ["/bin/true"]}` + "\n"

func batch(b *bench) error {
	const count = 200
	var jobs, numbers strings.Builder
	for i := range count {
		fmt.Fprintf(&jobs, trivialJob, i)
		fmt.Fprintln(&numbers, i)
	}
	if err := errors.Join(b.write("jobs", jobs.String()), b.write("numbers", numbers.String())); err != nil {
		return err
	}
	for _, parallel := range []string{"2", "32"} {
		ours, theirs := "batch -j "+parallel, "bubblewrap, xargs -P "+parallel
		contenders := []contender{b.contender(ours, b.jailctl, "batch", "-j", parallel, "jobs")}
		if line := bubblewrap("/bin/true"); line != nil {
			contenders = append(contenders, b.contender(theirs, append([]string{"xargs", "-a", "numbers", "-n", "1", "-P", parallel}, line...)...))
		}
		median, err := race(9, contenders...)
		if err != nil {
			return err
		}
		note("%.0f jobs a second", count/median[ours].Seconds())
		if len(contenders) > 1 {
			atMost("batch / bubblewrap", ratio(median[ours], median[theirs]), 1.1, "x")
		}
	}
	return nil
}
