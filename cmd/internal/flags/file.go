package flags

import (
	"bytes"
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
	"github.com/jail/jail/seccomp/textfile"
)

const (
	maxFileBytes = 1 << 20
	fileVersion  = 1
)

// A policyFile is what one file says.
type policyFile struct {
	settings []setting
	// json and result are jail's own flags, as text, or empty.
	json, result string
}

// readPolicyFile reads and checks a file. Its errors name the line.
func readPolicyFile(name string) (*policyFile, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("%w; name a TOML file that you can read", errors.Unwrap(err))
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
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
	flags []Flag
	seen  map[string]bool
	// table is the [table] that the parser is in, and at the place that an error is about.
	table []string
	at    unstable.Range
}

func parsePolicyFile(raw []byte) (*policyFile, error) {
	text, err := textfile.DecodeConfig(raw)
	if err != nil {
		return nil, fmt.Errorf("%w; save it as UTF-8", err)
	}
	p := fileParser{seen: map[string]bool{}}
	p.flags = slices.DeleteFunc(Table(), func(flag Flag) bool { return flag.Name == "policy" })
	p.flags = append(p.flags,
		Flag{Name: "json", Set: func(_ *nsjail.Policy, text string) error { p.json = text; _, err := parseSwitch(text); return err }},
		Flag{Name: "result", Value: "FILE", Set: func(_ *nsjail.Policy, text string) (err error) { p.result, err = parseText(text); return err }},
		Flag{Name: "version", Value: "N", Set: checkVersion},
	)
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

func checkVersion(_ *nsjail.Policy, text string) error {
	if text != strconv.Itoa(fileVersion) {
		return fmt.Errorf("this jail reads version %d; upgrade it, or write version = %[1]d", fileVersion)
	}
	return nil
}

func (p *fileParser) expression(node *unstable.Node) error {
	if node.Kind == unstable.KeyValue {
		return p.keyValue(p.table, node)
	}
	if p.table = p.key(nil, node); node.Kind != unstable.Table || !slices.Equal(p.table, []string{"env"}) {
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
	flag := p.flag(name)
	switch {
	case isVariable:
		text, err := p.scalar(value)
		if err != nil {
			return fmt.Errorf("%.64s: %w", name, err)
		} else if key[1] == "" || strings.Contains(key[1], "=") {
			return errors.New("a variable's name may not be empty or hold =")
		} else if p.flag(key[1]) != nil && len(p.table) > 0 {
			// Taken for a variable, a limit written below [env] would silently not apply.
			return fmt.Errorf(`%s is under [env], so it would be a variable; move it above, or write env = ["%[1]s=..."]`, key[1])
		}
		return p.add(p.flag("env"), key[1]+"="+text)
	case flag == nil:
		return p.unknown(name)
	case name == "env" && value.Kind == unstable.InlineTable:
		return eachChild(value, func(child *unstable.Node) error { return p.keyValue(key, child) })
	case flag.List && value.Kind == unstable.Array:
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

func (p *fileParser) flag(name string) *Flag {
	if i := slices.IndexFunc(p.flags, func(flag Flag) bool { return flag.Name == name }); i >= 0 {
		return &p.flags[i]
	}
	return nil
}

func (p *fileParser) unknown(name string) error {
	var names []string
	for _, flag := range p.flags {
		names = append(names, flag.Name)
	}
	if nearest := Nearest(strings.TrimLeft(name, "-"), names); nearest != "" {
		return fmt.Errorf("there is no key %q; did you mean %s?", name, nearest)
	}
	return fmt.Errorf("there is no key %.64q; the keys are the long flags in jail --help", name)
}

func (p *fileParser) value(flag *Flag, node *unstable.Node) error {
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

// add keeps a setting once it has worked on a scratch policy.
func (p *fileParser) add(flag *Flag, text string) error {
	var scratch nsjail.Policy
	err := flag.Set(&scratch, text)
	if err == nil {
		err = checkNames(&scratch)
	}
	if err != nil {
		return fmt.Errorf("%s = %.100q: %w", flag.Name, text, err)
	}
	p.settings = append(p.settings, setting{flag, text})
	return nil
}

// checkNames makes the checks that the library would make later, when the line is no longer known.
func checkNames(policy *nsjail.Policy) error {
	among := func(name string, names ...string) error {
		if slices.Contains(names, name) {
			return nil
		} else if nearest := Nearest(name, names); nearest != "" {
			return fmt.Errorf("did you mean %s?", nearest)
		}
		return errors.New("write one of " + strings.Join(names, ", "))
	}
	for _, layer := range slices.Concat(policy.Without, policy.Require) {
		if err := among(string(layer), string(nsjail.Namespaces), string(nsjail.Landlock), string(nsjail.Seccomp), string(nsjail.Cgroup)); err != nil {
			return err
		}
	}
	if policy.Isolation != "" {
		return among(policy.Isolation, "native", "gvisor", "wasm")
	}
	return nil
}
