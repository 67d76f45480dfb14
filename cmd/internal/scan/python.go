//go:build cgo

package scan

import (
	"bytes"
	"cmp"
	"errors"
	"strings"

	sitter "github.com/tree-sitter/go-tree-sitter"
	grammar "github.com/tree-sitter/tree-sitter-python/bindings/go"
)

const (
	// The binding keeps a copy of every chunk that the parser reads, until the parse ends. The
	// parser reads a run of comments again for each line of it, so a chunk should hold a whole run.
	chunkBytes   = 256 << 10
	maxReadBytes = 8 * maxFileBytes
	// maxRecovery is how many hundred steps the parser gets after an error. Recovery places
	// the error better, but can take quadratic time.
	maxRecovery = 200
	// maxIndents stays within what the parser can record. Python itself stops at 100 levels.
	maxIndents = 300
)

type pythonScope struct {
	outer     *pythonScope
	class     bool
	variables map[string]*value
}

// A pythonFile lowers one syntax tree.
type pythonFile struct {
	code   []byte
	module *pythonScope
	scope  *pythonScope
	// uses get their variables last, since a name may be bound after it is used.
	uses map[*node]*pythonScope
	// starred are the modules of "from m import *".
	starred []string
	nesting
}

func lowerPython(code string) (*node, error) {
	code = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(code)
	indents := map[int]bool{}
	for line := range strings.Lines(code) {
		indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
		indents[len(indent)+7*strings.Count(indent, "\t")] = true
		if len(indents) > maxIndents {
			return nil, tooDeep(0)
		}
	}
	module := &pythonScope{variables: map[string]*value{}}
	p := &pythonFile{code: []byte(code), module: module, scope: module, uses: map[*node]*pythonScope{}}
	tree, err := parsePython(p.code)
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	if root := tree.RootNode(); root.HasError() {
		return nil, &syntaxError{lineOf(firstError(root)), notPython}
	}
	program := p.lower(tree.RootNode())
	p.bindUses()
	return program, p.err
}

const notPython = "it cannot be parsed as Python"

func parsePython(code []byte) (*sitter.Tree, error) {
	parser := sitter.NewParser()
	defer parser.Close()
	if err := parser.SetLanguage(sitter.NewLanguage(grammar.Language())); err != nil {
		return nil, err
	}
	var read, recovery, errorAt int
	tree := parser.ParseWithOptions(func(at int, _ sitter.Point) []byte {
		chunk := code[min(at, len(code)):min(at+chunkBytes, len(code))]
		read += len(chunk)
		if read > maxReadBytes {
			return nil
		}
		return chunk
	}, nil, &sitter.ParseOptions{ProgressCallback: func(state sitter.ParseState) bool {
		if recovery == 0 {
			errorAt = min(int(state.CurrentByteOffset), len(code))
		}
		if state.HasError || recovery > 0 {
			recovery++
		}
		return recovery > maxRecovery || read > maxReadBytes
	}})
	switch {
	case read > maxReadBytes:
		if tree != nil {
			tree.Close()
		}
		return nil, errors.New("it has too long a run of comments or continued lines; split it up")
	case tree == nil:
		return nil, &syntaxError{1 + bytes.Count(code[:errorAt], []byte("\n")), notPython}
	}
	return tree, nil
}

func lineOf(n *sitter.Node) int { return int(n.StartPosition().Row) + 1 }

func firstError(n *sitter.Node) *sitter.Node {
	cursor := n.Walk()
	defer cursor.Close()
	for !n.IsError() && cursor.GotoFirstChild() {
		for !cursor.Node().HasError() {
			if !cursor.GotoNextSibling() {
				return n
			}
		}
		n = cursor.Node()
	}
	return n
}

func children(n *sitter.Node) (named []*sitter.Node) {
	cursor := n.Walk()
	defer cursor.Close()
	for more := cursor.GotoFirstChild(); more; more = cursor.GotoNextSibling() {
		if child := cursor.Node(); child.IsNamed() && !child.IsExtra() {
			named = append(named, child)
		}
	}
	return named
}

func (p *pythonFile) text(n *sitter.Node) string { return n.Utf8Text(p.code) }

func (p *pythonFile) bindUses() {
	globals := map[string]*value{}
	for use, own := range p.uses {
		for scope := own; scope != nil && use.variable == nil; scope = scope.outer {
			if scope == own || !scope.class {
				use.variable = scope.variables[use.text]
			}
		}
		if use.variable != nil {
			continue
		}
		if globals[use.text] == nil {
			names := []string{use.text}
			for _, module := range p.starred {
				// Only a name that is listed in full, or every builtin would be the module's.
				if name := module + "." + use.text; pythonNames().kinds[name] != "" || listed("get post put request Session", use.text) {
					names = append(names, name)
				}
			}
			globals[use.text] = global(names...)
		}
		use.variable = globals[use.text]
	}
}

func (p *pythonFile) declare(line int, name string) *node {
	if p.scope.variables[name] == nil {
		p.scope.variables[name] = &value{}
	}
	return &node{op: opName, line: line, variable: p.scope.variables[name]}
}

func (p *pythonFile) all(op op, n *sitter.Node) *node {
	lowered := group(op, lineOf(n))
	for _, child := range children(n) {
		lowered.parts = append(lowered.parts, p.lower(child))
	}
	return lowered
}

func (p *pythonFile) lower(n *sitter.Node) *node {
	if n == nil || !p.descend(lineOf(n)) {
		return &node{}
	}
	defer p.ascend()
	line, field := lineOf(n), n.ChildByFieldName
	switch n.Kind() {
	case "identifier":
		use := &node{op: opName, line: line, text: p.text(n)}
		p.uses[use] = p.scope
		return use
	case "attribute":
		return member(p.lower(field("object")), line, p.text(field("attribute")))
	case "subscript":
		if len(children(n)) == 2 {
			return p.all(opMember, n)
		}
	case "call":
		if name := field("function").ChildByFieldName("attribute"); name != nil {
			line = lineOf(name)
		}
		return group(opCall, line, append([]*node{p.lower(field("function"))}, p.all(opOther, field("arguments")).parts...)...)
	case "keyword_argument":
		return p.lower(field("value"))
	case "string":
		return p.lowerString(n)
	case "concatenated_string":
		return p.all(opConcat, n)
	case "binary_operator":
		left, right := p.lower(field("left")), p.lower(field("right"))
		switch p.text(field("operator")) {
		case "+":
			return group(opConcat, line, left, right)
		case "/":
			return group(opConcat, line, left, stringNode(line, "/"), right)
		case "%":
			return group(opEither, line, left, group(opOther, line, right))
		}
		return group(opOther, line, left, right)
	case "list", "tuple":
		return p.all(opList, n)
	case "parenthesized_expression", "await", "boolean_operator", "conditional_expression":
		return p.all(opEither, n)
	case "expression_statement":
		statement := p.all(opOther, n)
		if len(statement.parts) == 1 && statement.parts[0].op == opString {
			return &node{} // a docstring
		}
		return statement
	case "exec_statement":
		return group(opCall, line, &node{op: opName, variable: global("exec")}, p.all(opOther, n))
	}
	return p.lowerBinding(n)
}

// lowerBinding lowers whatever gives a name a value.
func (p *pythonFile) lowerBinding(n *sitter.Node) *node {
	line, field := lineOf(n), n.ChildByFieldName
	switch n.Kind() {
	case "assignment", "augmented_assignment":
		return group(opAssign, line, p.target(field("left")), p.lower(field("right")))
	case "named_expression":
		return group(opAssign, line, p.target(field("name")), p.lower(field("value")))
	case "for_statement":
		return group(opOther, line, group(opAssign, line, group(opUnpack, line, p.target(field("left"))), p.lower(field("right"))),
			p.lower(field("body")), p.lower(field("alternative")))
	case "as_pattern":
		if alias := field("alias"); alias != nil {
			return group(opAssign, line, p.target(alias.NamedChild(0)), p.lower(n.NamedChild(0)))
		}
	case "global_statement":
		inner := p.scope
		p.scope = p.module
		for _, name := range children(n) {
			inner.variables[p.text(name)] = p.declare(line, p.text(name)).variable
		}
		p.scope = inner
		return &node{}
	case "function_definition", "class_definition", "lambda":
		return p.lowerDefinition(n)
	case "import_statement", "import_from_statement":
		return p.lowerImport(n)
	}
	return p.all(opOther, n)
}

func (p *pythonFile) target(n *sitter.Node) *node {
	if n == nil || !p.descend(lineOf(n)) {
		return &node{}
	}
	defer p.ascend()
	switch n.Kind() {
	case "identifier":
		return p.declare(lineOf(n), p.text(n))
	case "pattern_list", "tuple_pattern", "list_pattern", "list_splat_pattern", "dictionary_splat_pattern":
		pieces := group(opUnpack, lineOf(n))
		for _, child := range children(n) {
			pieces.parts = append(pieces.parts, p.target(child))
		}
		return pieces
	}
	return group(opOther, lineOf(n), p.lower(n))
}

func (p *pythonFile) lowerDefinition(n *sitter.Node) *node {
	line, outer := lineOf(n), p.scope
	if name := n.ChildByFieldName("name"); name != nil {
		p.declare(line, p.text(name))
	}
	inner := &pythonScope{outer: outer, class: n.Kind() == "class_definition", variables: map[string]*value{}}
	parameters := group(opUnpack, line)
	lowered := group(opFunction, line, parameters, p.lower(n.ChildByFieldName("superclasses")), p.lower(n.ChildByFieldName("return_type")))
	if list := n.ChildByFieldName("parameters"); list != nil {
		for _, parameter := range children(list) {
			name := parameter
			if strings.HasSuffix(parameter.Kind(), "_parameter") {
				name = parameter.NamedChild(0)
			}
			p.scope = outer
			annotation, fallback := p.lower(parameter.ChildByFieldName("type")), p.lower(parameter.ChildByFieldName("value"))
			p.scope = inner
			target := p.target(name)
			parameters.parts = append(parameters.parts, target)
			lowered.parts = append(lowered.parts, annotation, group(opAssign, line, target, fallback))
		}
	}
	p.scope = inner
	lowered.parts = append(lowered.parts, p.lower(n.ChildByFieldName("body")))
	p.scope = outer
	return lowered
}

func (p *pythonFile) lowerImport(n *sitter.Node) *node {
	line, items := lineOf(n), children(n)
	module := func(name string) *node { return &node{op: opModule, line: line, text: name} }
	dotted := func(n *sitter.Node) string { return strings.Join(strings.Fields(p.text(n)), "") }
	lowered, from := group(opOther, line), ""
	if n.Kind() == "import_from_statement" {
		from, items = dotted(items[0]), items[1:]
	}
	for _, item := range items {
		name, alias := dotted(item), ""
		if item.Kind() == "aliased_import" {
			name, alias = dotted(item.ChildByFieldName("name")), p.text(item.ChildByFieldName("alias"))
		} else if from == "" {
			name, _, _ = strings.Cut(name, ".")
		}
		imported := module(name)
		if from != "" {
			imported = member(module(from), line, name)
		}
		if name == "*" && len(p.starred) < 64 {
			p.starred = append(p.starred, from)
		}
		lowered.parts = append(lowered.parts, group(opAssign, line, p.declare(line, cmp.Or(alias, name)), imported))
	}
	return lowered
}

func (p *pythonFile) lowerString(n *sitter.Node) *node {
	line, raw := lineOf(n), false
	pieces := group(opConcat, line)
	for _, child := range children(n) {
		switch text := p.text(child); child.Kind() {
		case "string_start":
			raw = strings.ContainsAny(text, "rR")
		case "string_content":
			if !raw {
				text = unescape(text)
			}
			pieces.parts = append(pieces.parts, stringNode(line, text))
		case "interpolation":
			pieces.parts = append(pieces.parts, p.all(opEither, child))
		}
	}
	if len(pieces.parts) == 1 && pieces.parts[0].op == opString {
		return pieces.parts[0]
	}
	return pieces
}
