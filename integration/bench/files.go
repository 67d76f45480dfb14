package main

import (
	"fmt"
	"time"
)

func init() {
	register("review", "jailctl diff and apply, by the number of changes and the size of the tree", reviewScaling)
}

// An apply uses up its changes, so each round first makes them anew, untimed.
func reviewScaling(b *bench) error {
	const rounds = 5
	const edit = `for d in $(seq 0 $(($1 / 100 - 1))); do for f in $d/*; do echo "$2" >$f; done; done`
	cases := []struct{ files, changes int }{{10_000, 1000}, {10_000, 10_000}, {100_000, 1000}}
	for _, files := range []int{10_000, 100_000} {
		if err := b.makeTree(fmt.Sprint(files), files, func(file int) string { return fmt.Sprintf("%d/%d", file/100, file%100) }); err != nil {
			return err
		}
	}
	verbs := []string{"diff", "apply"}
	var best [2][3]time.Duration
	for round := range rounds {
		for i, c := range cases {
			err := b.contender("edit", b.jail, "--keep", "--cow", fmt.Sprint(c.files, ":/sandbox"), "sh", "-c", edit, "sh", fmt.Sprint(c.changes), fmt.Sprint(round, i)).run()
			for v, verb := range verbs {
				if err != nil {
					return err
				}
				began := time.Now()
				err = b.contender(verb, b.jailctl, verb, "last").run()
				if took := time.Since(began); round == 0 || took < best[v][i] {
					best[v][i] = took
				}
			}
			if err != nil {
				return err
			}
		}
	}
	for v, verb := range verbs {
		for i, c := range cases {
			fmt.Printf("  %-36s %9.2f ms   best of %d\n", fmt.Sprintf("%s, %d of %d files", verb, c.changes, c.files), ms(best[v][i]), rounds)
		}
		atMost(verb+", 10 x the changes", ratio(best[v][1], best[v][0]), 12, "x")
		atMost(verb+", 10 x the tree", ratio(best[v][2], best[v][0]), 1.5, "x")
	}
	return nil
}
