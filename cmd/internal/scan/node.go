package scan

import (
	"strconv"
	"strings"
)

// A node is a piece of Python or JavaScript, reduced to what the analysis tells apart.
type node struct {
	op   op
	line int
	text string
	// variable holds everything that was ever assigned to a name, and all its uses share it.
	variable *value
	parts    []*node
}

type op int

const (
	opOther    op = iota // anything else, made of parts
	opName               // a variable
	opString             // text
	opWord               // text, as the bare name of a member
	opConcat             // parts joined into one string
	opList               // parts as a sequence
	opEither             // one of parts
	opModule             // the module named text
	opMember             // parts[0], and then the member that the string parts[1] names
	opCall               // parts[0] called with the rest
	opAssign             // parts[0] gets parts[1]
	opFunction           // parts[0] lists its parameters, and the rest is its body
	opUnpack             // as a target: each of parts gets a piece; one that is opMember, that member
)

// global is a variable that the code never declares, and so means its name.
func global(names ...string) *value { return &value{names: names} }

func stringNode(line int, text string) *node { return &node{op: opString, line: line, text: text} }

func group(op op, line int, parts ...*node) *node { return &node{op: op, line: line, parts: parts} }

func member(of *node, line int, name string) *node {
	return group(opMember, line, of, stringNode(line, name))
}

// unescape reads the backslash escapes that the languages have in common, and
// leaves any other as it is.
func unescape(text string) string {
	var out strings.Builder
	for {
		plain, rest, escaped := strings.Cut(text, `\`)
		out.WriteString(plain)
		if !escaped || rest == "" {
			return out.String()
		}
		if c, _, tail, err := strconv.UnquoteChar(text[len(plain):], 0); err == nil {
			out.WriteRune(c)
			text = tail
			continue
		}
		text = rest[1:]
		if strings.ContainsAny(rest[:1], "'\"`/") {
			out.WriteString(rest[:1])
		} else if rest[0] != '\n' {
			out.WriteString(`\` + rest[:1])
		}
	}
}
