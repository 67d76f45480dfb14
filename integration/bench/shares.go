package main

import (
	"fmt"
	"strings"
)

func init() {
	for _, kind := range []string{"cow", "rw"} {
		register(kind, "start-up under --"+kind+", with an empty folder and with 100,000 files", func(b *bench) error { return shareStartup(b, "--"+kind) })
	}
}

// shapes say which folder each of 100,000 files lies in.
var shapes = []struct {
	name   string
	folder func(file int) string
}{
	{"flat", func(int) string { return "" }},
	{"wide", func(file int) string { return fmt.Sprint(file / 5) }},
	{"bushy", func(file int) string {
		return fmt.Sprintf("%d/%d/%d/%d", file/10_000, file/1000%10, file/100%10, file/10%10)
	}},
	{"deep", func(file int) string { return strings.Repeat("d/", file/100) }},
}

// shareStartup shows what the search for secrets costs when it uses up its budget.
func shareStartup(b *bench, flag string) error {
	if err := b.makeTree("empty", 0, nil); err != nil {
		return err
	}
	contenders := []contender{b.contender("empty", b.jail, flag, "empty", "/bin/true")}
	for _, shape := range shapes {
		place := func(file int) string { return fmt.Sprintf("%s/file%d.txt", shape.folder(file), file) }
		if err := b.makeTree(shape.name, 100_000, place); err != nil {
			return err
		}
		contenders = append(contenders, b.contender(shape.name, b.jail, flag, shape.name, "/bin/true"))
	}
	median, err := race(100, contenders...)
	if err != nil {
		return err
	}
	for _, shape := range shapes {
		atMost(shape.name+" / empty", ratio(median[shape.name], median["empty"]), 2, "x")
	}
	return nil
}
