package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/jail/jail/cmd/internal/report"
	"github.com/jail/jail/cmd/internal/scan"
)

func init() {
	commands["scan"] = command{usage: "[flags] PATH...", summary: "Point out risky code in Python, shell and JavaScript.", run: scanPaths}
	jobs["scan"] = scanRun
}

// maxRefusalFindings keeps jail's refusal to a readable line.
const maxRefusalFindings = 5

func scanPaths(args []string) error {
	set := pflag.NewFlagSet("scan", pflag.ContinueOnError)
	asJSON := set.Bool("json", false, "print one JSON object a line")
	packages := set.StringArray("allow-package", nil, "allow `KIND:NAME`, and flag imports of any other package")
	packageFiles := set.StringArray("allow-packages", nil, "allow what a requirements.txt or package-lock.json `FILE` lists")
	if err := parse("scan", set, args); err != nil {
		return err
	} else if set.NArg() == 0 {
		return errors.New("write scan PATH..., naming files or folders")
	}
	scanner, err := scan.New(*packages, *packageFiles)
	if err != nil {
		return err
	}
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

// scanRun serves jail --scan. Findings make it fail.
func scanRun([]string) error {
	var request struct {
		scan.View
		Args, Inputs, AllowPackages, PackageFiles []string
	}
	if err := json.NewDecoder(os.Stdin).Decode(&request); err != nil {
		return err
	}
	scanner, err := scan.New(request.AllowPackages, request.PackageFiles)
	if err != nil {
		return err
	}
	fromStdin := scanner.Command(request.Args, &request.View)
	for _, name := range request.Inputs {
		if err := scanner.Path(name); err != nil {
			return err
		}
	}
	var lines []string
	for i, finding := range scanner.Findings() {
		if i == maxRefusalFindings {
			lines = append(lines, "and more, which jailctl scan lists")
			break
		}
		lines = append(lines, "["+finding.String()+"]")
	}
	if len(lines) > 0 {
		return fmt.Errorf("refused to run: %s; change the code, or review it and drop --scan", strings.Join(lines, " "))
	}
	warning := ""
	if fromStdin {
		warning = "--scan cannot see code that comes on standard input; pass it as a file with --in"
	} else if scanner.Scanned == 0 {
		warning = "--scan found nothing to scan: no input, inline code or shared script is Python, shell or JavaScript"
	}
	return report.JSON(os.Stdout, map[string]any{"Scanned": scanner.Scanned, "Warning": warning})
}
