package allowlist

import (
	"errors"
	"fmt"

	"github.com/pelletier/go-toml/v2/unstable"
)

// walkTOML gives visit each value that is not a table or array, under its dotted
// key, and "" at the start of each table in an array. It uses go-toml's
// syntax tree, since its decoder takes quadratic time in a table's keys.
func walkTOML(text string, visit func(key, value string)) error {
	const maxKeyBytes = 64 // longer ones are cut, and match nothing
	join := func(key string, parts unstable.Iterator) string {
		for parts.Next() && len(key) < maxKeyBytes {
			part := parts.Node().Data
			key += "." + string(part[:min(len(part), maxKeyBytes)])
		}
		return key
	}
	var walk func(key string, node *unstable.Node)
	walk = func(key string, node *unstable.Node) {
		switch node.Kind {
		case unstable.KeyValue:
			walk(join(key, node.Key()), node.Value())
		case unstable.Array, unstable.InlineTable:
			for children := node.Children(); children.Next(); {
				if node.Kind == unstable.Array && children.Node().Kind == unstable.InlineTable {
					visit(key, "")
				}
				walk(key, children.Node())
			}
		default:
			visit(key, string(node.Data))
		}
	}
	var parser unstable.Parser
	parser.Reset([]byte(text))
	for table := ""; parser.NextExpression(); {
		switch node := parser.Expression(); node.Kind {
		case unstable.Table:
			table = join("", node.Key())
		case unstable.ArrayTable:
			table = join("", node.Key())
			visit(table, "")
		default:
			walk(table, node)
		}
	}
	if malformed, ok := errors.AsType[*unstable.ParserError](parser.Error()); ok && len(malformed.Highlight) > 0 {
		return fmt.Errorf("line %d: %w", parser.Shape(parser.Range(malformed.Highlight)).Start.Line, malformed)
	}
	return parser.Error()
}
