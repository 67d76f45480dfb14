package allowlist

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"
)

// eachDocument gives read the syntax tree of each YAML document. Unlike
// decoding, that expands no alias and takes time in proportion to the text.
func eachDocument(text, format string, read func(*yaml.Node) error) error {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("not a %s: %w; have its tool write it again", format, err)
		}
		for _, top := range document.Content {
			if err := read(top); err != nil {
				return err
			}
		}
	}
}

// pairs yields a mapping's keys and values, and nothing for another node.
func pairs(node *yaml.Node) iter.Seq2[string, *yaml.Node] {
	return func(yield func(string, *yaml.Node) bool) {
		for rest := node.Content; node.Kind == yaml.MappingNode && len(rest) >= 2 && yield(rest[0].Value, rest[1]); {
			rest = rest[2:]
		}
	}
}

// field returns a mapping's value for a key, or an empty node.
func field(node *yaml.Node, name string) *yaml.Node {
	for key, value := range pairs(node) {
		if key == name {
			return value
		}
	}
	return new(yaml.Node)
}
