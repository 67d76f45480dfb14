package starter

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/jail/jail/nsjail"
)

// maxValue bounds the bytes of a value that is offered or shown.
const maxValue = 300

// literals match a value that stands for one thing alone, by key. A program that asks
// for the host *.com must not be offered every such host.
var literals = map[string]string{
	"allow-host":    `^(\w[\w.-]*|\[[0-9a-f:.]+\])(:\d+)?$`,
	"allow-url":     `^([A-Z]+ )?https?://[^\s*]+$`,
	"allow-package": `^(pypi|npm|go):@?\w[\w./~-]*(@\w[\w.+!/-]*)?$`,
	"allow-syscall": `^\w+$`,
	"tool":          `^(\w[\w.+-]*|/.*)$`,
	"ro":            `^/[^:]*(:/[^:]*)?$`,
	"rw":            `^/[^:]*(:/[^:]*)?$`,
	"in":            `^/[^:]*$`,
}

// Offer adds, as comments, the values that would allow what a run was denied.
func (d *Draft) Offer(denials []nsjail.Denial) {
	for _, denial := range denials {
		switch key, value := remedy(denial); {
		case key == "":
			d.unoffered = append(d.unoffered, fmt.Sprintf("%+.20q %+.*q", denial.Kind, maxValue, denial.What))
		case !slices.Contains(d.values[key], value) && !slices.Contains(d.offers[key], value):
			d.offers[key] = append(d.offers[key], value)
		}
	}
}

// remedy returns the key and value that a denial's hint stands for, or nothing if they would not be just what was denied.
func remedy(denial nsjail.Denial) (key, value string) {
	flag, word, _ := strings.Cut(denial.Hint, " ")
	key, value = strings.TrimPrefix(flag, "--"), word
	if len(word) > 2 && word[0] == '\'' && strings.HasSuffix(word, "'") {
		value = strings.ReplaceAll(word[1:len(word)-1], `'\''`, "'")
	} else if strings.Contains(word, " ") {
		return "", "" // it takes a second flag, such as --allow-secrets
	}
	if key == "ro" || key == "rw" || key == "in" {
		// A hint's path may be relative to the run's folder, and a colon in it would begin a destination.
		if strings.Contains(denial.What, ":") || denial.What != path.Clean(denial.What) {
			return "", ""
		}
		source, _, _ := strings.Cut(value, ":")
		value = denial.What + value[len(source):]
	}
	if literals[key] == "" || len(value) > maxValue || !isPrintable(value) || !regexp.MustCompile(literals[key]).MatchString(value) {
		return "", ""
	}
	return key, value
}

// writeUnoffered writes lines that stay comments when one # is taken away, and are no TOML without both.
func (d *Draft) writeUnoffered(out *strings.Builder) {
	if len(d.unoffered) > 0 {
		out.WriteString("\n## These were denied too. Nothing is offered for them; jailctl log has any hint.\n")
	}
	for _, line := range d.unoffered {
		fmt.Fprintf(out, "## %s\n", line)
	}
}

// Offers returns only what Offer added, for a person to copy into a policy that exists.
func (d *Draft) Offers() string {
	var out strings.Builder
	for _, list := range lists {
		if offers := d.offers[list.key]; len(offers) > 0 {
			writeList(&out, list.key, nil, offers)
		}
	}
	d.writeUnoffered(&out)
	return out.String()
}
