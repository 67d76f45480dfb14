// Package starter drafts a policy file for a project. It only reads the project's files,
// and takes them for hostile: a fresh clone is a stranger's work.
package starter

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jail/jail/cmd/internal/report"
)

// FileName is what the file is called by custom. No name is ever loaded unasked.
const FileName = "jail.toml"

// A Draft is a policy file on its way to being written.
type Draft struct {
	// Kinds are those of project that were found, and Notes say what was left out.
	Kinds, Notes []string
	// values are set, by key. offers are written as comments.
	values, offers map[string][]string
	// unoffered are the denials that no value is offered for.
	unoffered []string
}

// lists are the keys that a draft may fill, in the file's order.
var lists = []struct{ key, comment string }{
	{"tool", "These programs show inside, read-only, with what they need to run."},
	{"cache", "These are kept between runs, for this project alone."},
	{"allow-packages", "What these lock files list can be installed."},
	{"allow-package", "These can be installed, in any version."},
	{"allow-host", "These hosts can be reached, and sent anything."},
	{"allow-url", "These requests can be made."},
	{"ro", "These can be read."},
	{"in", "These are copied in."},
	{"rw", "These can be changed, at once and with no review."},
	{"allow-syscall", "These system calls are allowed too."},
}

const heading = `# Use it with: jail --policy jail.toml COMMAND
version = 1

# The program works on a private copy of this folder. jailctl diff last shows what
# it changed, less what git ignores, and jailctl apply last lands that.
cow = ["."]
keep = true
gitignore = true

# Room for dependencies and builds.
disk = "8G"
`

func (d *Draft) add(key string, values ...string) {
	for _, value := range values {
		if !slices.Contains(d.values[key], value) {
			d.values[key] = append(d.values[key], value)
		}
	}
}

func (d *Draft) note(format string, args ...any) {
	d.Notes = append(d.Notes, report.Printable(fmt.Sprintf(format, args...)))
}

// Text returns the file.
func (d *Draft) Text() string {
	var out strings.Builder
	out.WriteString(heading)
	for _, list := range lists {
		if len(d.values[list.key])+len(d.offers[list.key]) > 0 {
			fmt.Fprintf(&out, "\n# %s\n", list.comment)
			writeList(&out, list.key, d.values[list.key], d.offers[list.key])
		}
		if list.key == "allow-package" && len(d.values[list.key]) > 0 {
			out.WriteString("# So can all that they depend on.\nwith-deps = true\n")
		}
	}
	d.writeUnoffered(&out)
	return out.String()
}

// writeList gives each offer a line within the list, since TOML lets a key be set only once.
func writeList(out *strings.Builder, key string, values, offers []string) {
	const width = 96
	var lines []string
	for _, value := range values {
		if item, last := quote(value)+",", len(lines)-1; last >= 0 && len(lines[last])+len(item) < width {
			lines[last] += " " + item
		} else {
			lines = append(lines, item)
		}
	}
	if len(lines) == 1 && len(offers) == 0 {
		fmt.Fprintf(out, "%s = [%s]\n", key, strings.TrimSuffix(lines[0], ","))
		return
	}
	if len(offers) > 0 {
		lines = append(lines, "## The program chose these, and was denied. Uncomment only those that you trust.")
	}
	for _, offer := range offers {
		lines = append(lines, "# "+quote(offer)+",")
	}
	fmt.Fprintf(out, "%s = [\n  %s\n]\n", key, strings.Join(lines, "\n  "))
}

// quote writes printable text as a TOML string, whose escapes for that are Go's. It uses
// only ASCII, so that no letter can pass for another, or reorder the line on a screen.
func quote(text string) string { return strconv.QuoteToASCII(text) }

func isPrintable(text string) bool { return text != "" && report.Printable(text) == text }
