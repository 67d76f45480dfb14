package flags

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/jail/jail/nsjail"
	"github.com/jail/jail/nsjail/option"
	"github.com/jail/jail/seccomp/textfile"
)

const maxFileBytes = 1 << 20

type policyFile struct {
	settings []setting
	// json and result are the values of jail's own flags, or empty.
	json, result string
}

// readPolicyFile reads and checks a file. Its errors name the line.
func readPolicyFile(name string) (*policyFile, error) {
	var raw []byte
	file, err := os.Open(name)
	if err == nil {
		defer file.Close()
		raw, err = io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	}
	if err != nil {
		return nil, fmt.Errorf("%w; name a TOML file that you can read", errors.Unwrap(err))
	} else if len(raw) > maxFileBytes {
		return nil, errors.New("a policy file may be 1 MiB at most")
	}
	return parsePolicyFile(raw)
}

// A fileParser uses go-toml's syntax tree, which unlike its decoder knows every value's line.
type fileParser struct {
	policyFile
	toml  unstable.Parser
	keys  map[string]*option.Option
	names []string // of the keys, in the order of help
	seen  map[string]bool
	// table is the current [table], and at is the position that an error reports.
	table []string
	at    unstable.Range
}

func parsePolicyFile(raw []byte) (*policyFile, error) {
	text, err := textfile.DecodeConfig(raw)
	if err != nil {
		return nil, fmt.Errorf("%w; save it as UTF-8", err)
	}
	p := fileParser{keys: map[string]*option.Option{}, seen: map[string]bool{}}
	own := []*option.Option{{Name: "json"}, {Name: "result", Value: "FILE"}, {Name: "version", Value: "N"}}
	for _, flag := range append(Table(), own...) {
		if flag != &policyFlag {
			p.keys[flag.Name] = flag
			p.names = append(p.names, flag.Name)
		}
	}
	for p.toml.Reset(text); err == nil && p.toml.NextExpression(); {
		err = p.expression(p.toml.Expression())
	}
	offset := int(p.at.Offset)
	if syntax, ok := errors.AsType[*unstable.ParserError](p.toml.Error()); ok {
		offset = min(max(cap(text)-cap(syntax.Highlight), 0), len(text))
		err = fmt.Errorf(`not TOML: %w; write UTF-8 lines like memory = "512M" or ro = ["src"]`, syntax)
		// A pasted no-break space or curly quote, which go-toml names by its first byte.
		if c, size := utf8.DecodeRune(text[offset:]); size > 1 {
			err = fmt.Errorf("not TOML: %#U cannot stand there; use plain spaces and quotes", c)
		}
	} else if err == nil {
		err = p.toml.Error()
	}
	if err != nil {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:offset], []byte("\n")), err)
	}
	return &p.policyFile, nil
}

func (p *fileParser) expression(node *unstable.Node) error {
	if node.Kind == unstable.KeyValue {
		return p.keyValue(p.table, node)
	}
	p.table = p.key(nil, node)
	if node.Kind != unstable.Table || !slices.Equal(p.table, []string{"env"}) {
		return fmt.Errorf("there is no table [%.64s]; keys go at the top of the file, and only [env] may follow", strings.Join(p.table, "."))
	}
	return nil
}

// key returns a node's whole dotted key.
func (p *fileParser) key(prefix []string, node *unstable.Node) []string {
	key := slices.Clone(prefix)
	for parts := node.Key(); parts.Next(); {
		key, p.at = append(key, string(parts.Node().Data)), parts.Node().Raw
	}
	return key
}

func (p *fileParser) keyValue(prefix []string, node *unstable.Node) error {
	key, value := p.key(prefix, node), node.Value()
	name, isVariable := strings.Join(key, "."), len(key) == 2 && key[0] == "env"
	if p.seen[name] {
		return fmt.Errorf("%.64s is set twice; keep one, with a list if it takes several values", name)
	}
	p.seen[name] = true
	flag := p.keys[name]
	switch {
	case isVariable:
		text, err := p.scalar(value)
		if err != nil {
			return fmt.Errorf("%.64s: %w", name, err)
		} else if key[1] == "" || strings.Contains(key[1], "=") {
			return errors.New("a variable's name may not be empty or hold =")
		} else if p.keys[key[1]] != nil && len(p.table) > 0 {
			// Taken for a variable, a limit written below [env] would silently not apply.
			return fmt.Errorf(`%s is under [env], so it would be a variable; move it above, or write env = ["%[1]s=..."]`, key[1])
		}
		return p.add(p.keys["env"], key[1]+"="+text)
	case flag == nil:
		if nearest := Nearest(strings.TrimLeft(name, "-"), p.names); nearest != "" {
			return fmt.Errorf("there is no key %q; did you mean %s?", name, nearest)
		}
		return fmt.Errorf("there is no key %.64q; the keys are the long flags in jail --help", name)
	case name == "env" && value.Kind == unstable.InlineTable:
		return eachChild(value, func(child *unstable.Node) error { return p.keyValue(key, child) })
	case Repeatable(flag) && value.Kind == unstable.Array:
		return eachChild(value, func(child *unstable.Node) error { return p.value(flag, child) })
	}
	return p.value(flag, value)
}

func eachChild(node *unstable.Node, visit func(*unstable.Node) error) error {
	for children := node.Children(); children.Next(); {
		if err := visit(children.Node()); err != nil {
			return err
		}
	}
	return nil
}

func (p *fileParser) value(flag *option.Option, node *unstable.Node) error {
	text, err := p.scalar(node)
	if err == nil && node.Kind == unstable.Bool && flag.Value != "" {
		err = fmt.Errorf("it takes %s, not %s", flag.Value, text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", flag.Name, err)
	}
	return p.add(flag, text)
}

// scalar spells a value as it would be on the command line.
func (p *fileParser) scalar(node *unstable.Node) (string, error) {
	if node.Raw.Length > 0 {
		p.at = node.Raw
	}
	text := string(node.Data)
	switch node.Kind {
	case unstable.String, unstable.Bool:
		return text, nil
	case unstable.Integer:
		if number, err := strconv.ParseInt(text, 0, 64); err == nil {
			return strconv.FormatInt(number, 10), nil
		}
		return "", errors.New("that number is too large")
	case unstable.Float:
		number, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
		if err != nil || strings.ContainsAny(text, "eE") && number == 0 {
			return "", errors.New("that number is out of range")
		} else if strings.ContainsAny(text, "eE_+") {
			text = strconv.FormatFloat(number, 'f', -1, 64)
		}
		return text, nil
	}
	return "", errors.New("it takes a string, number or boolean here, not a list, table or date")
}

// add checks a key's value while its line is still known, and records it.
func (p *fileParser) add(flag *option.Option, text string) (err error) {
	switch flag.Name {
	case "json":
		p.json = text
		_, err = parseSwitch(text)
	case "result":
		p.result, err = parseText(text)
	case "version":
		const fileVersion = "1"
		if text != fileVersion {
			err = fmt.Errorf("this jail reads version %s; upgrade it, or write version = %[1]s", fileVersion)
		}
	default:
		p.settings = append(p.settings, setting{flag, text})
		err = cmp.Or(setField(new(nsjail.Policy), flag, text), checkKeywords(flag, text))
	}
	if err != nil {
		return fmt.Errorf("%s = %.100q: %w", flag.Name, text, err)
	}
	return nil
}

// checkKeywords refuses a value that is not one of a flag's fixed set.
func checkKeywords(flag *option.Option, text string) error {
	if flag.Keywords == nil || flag.Path != 0 {
		return nil
	}
	words := []string{text}
	if flag.Kind == option.Layers {
		words = splitList(text)
	}
	i := slices.IndexFunc(words, func(word string) bool { return !slices.Contains(flag.Keywords, word) })
	if i < 0 {
		return nil
	}
	if nearest := Nearest(words[i], flag.Keywords); nearest != "" {
		return fmt.Errorf("did you mean %s?", nearest)
	}
	return errors.New("write one of " + strings.Join(flag.Keywords, ", "))
}
