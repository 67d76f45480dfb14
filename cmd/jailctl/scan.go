package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/jail/jail/cmd/internal/flags"
	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/scan"
	"github.com/jail/jail/nsjail"
)

func scanCommand(set *flags.Set) action {
	asJSON := set.Bool("json", false, "print one JSON object a line")
	packages := set.StringArray("allow-package", nil, "allow `KIND:NAME`, and flag imports of any other package")
	packageFiles := set.StringArray("allow-packages", nil, "allow what a requirements or lock `FILE` lists")
	return func(nsjail.Policy) error {
		scanner, err := scan.New(*packages, *packageFiles, say)
		if err != nil {
			return err
		}
		defer scanner.Close()
		for _, name := range set.Args() {
			if err := scanner.Path(name); err != nil {
				return err
			}
		}
		findings := scanner.Findings()
		for _, finding := range findings {
			if !*asJSON {
				fmt.Println(report.Printable(finding.String()))
			} else if err := report.JSON(os.Stdout, finding); err != nil {
				return err
			}
		}
		if scanner.Scanned == 0 && len(findings) == 0 {
			return errors.New("nothing was scanned: no file there is Python, shell or JavaScript, by its name or its #! line")
		} else if scanner.Skipped > 0 {
			say(fmt.Sprintf("files scanned: %d; skipped, as not Python, shell or JavaScript: %d", scanner.Scanned, scanner.Skipped))
		}
		if len(findings) > 0 {
			return exitStatus(1)
		}
		return nil
	}
}
